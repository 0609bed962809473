# shellcheck shell=bash
# The walk-through in docs/rollout.md: from an unsafe Tiller with releases to a safe one that can still upgrade them.
source tests/e2e/steps.sh
source tests/e2e/records.sh

# The stand-in Tiller renders no chart, so this makes the calls of an upgrade, with the token of Tiller's own pod.
upgrade() { # upgrade KIND
  local uid token
  uid=$(kubectl -n team get pods -l app=helm -o 'jsonpath={.items[0].metadata.uid}')
  token=$(kubectl -n team create token --bound-object-kind Pod --bound-object-name "$(tiller_pod)" --bound-object-uid "$uid" \
    "$(kubectl -n team get pod "$(tiller_pod)" -o 'jsonpath={.spec.serviceAccountName}')")
  kubectl config view --raw -o json | jq --arg token "$token" '.users[0].user = {$token}' >"$WORK/tiller.conf"
  kubectl --kubeconfig "$WORK/tiller.conf" -n default label --overwrite "$1" ingress chart=ingress-2
}

{
  kubectl create clusterrole ingress --verb list --resource nodes --dry-run=client -o yaml && echo ---
  kubectl create role ingress --verb get,update --resource endpoints --dry-run=client -o yaml
} >"$WORK/ingress.yaml"
deployed_record ingress default "$WORK/ingress.yaml" >"$WORK/record.json"

sed s/kube-system/team/ "$corpus/helm-init/plain.yaml" >"$WORK/plain.yaml"
succeeds kubectl create namespace team
succeeds kubectl create clusterrolebinding tiller --clusterrole cluster-admin --serviceaccount team:default
succeeds kubectl -n default create -f "$WORK/ingress.yaml"
succeeds kubectl -n team create -f "$WORK/plain.yaml" -f "$corpus/release-configmaps.json" -f "$WORK/record.json"
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s

fails tillerguard audit
prints cluster-admin configmap-storage "not installed" "these releases depend on it: broken, ingress, shop"
install_tillerguard --default-mode warn
succeeds tillerguard setup -n team --fit-releases --yes
fails tillerguard audit
prints slipped-past exposed-releases "kubectl delete clusterrolebinding tiller" not-enforced

succeeds kubectl -n team rollout restart deployment/tiller-deploy
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
join developer
gets_in developer
succeeds tillerguard setup -n team --prune --yes
succeeds kubectl delete clusterrolebinding tiller
install_tillerguard
succeeds tillerguard audit

say "Tiller can still upgrade the release, and only through the rights that were fitted to it"
succeeds upgrade clusterrole
succeeds upgrade role
succeeds kubectl -n default delete rolebinding,clusterrolebinding -l tillerguard.dev/for-release=ingress
succeeds kubectl -n default label role,clusterrole ingress chart-
fails upgrade clusterrole
prints Forbidden
fails upgrade role
prints "not currently held"
fails tillerguard audit
prints release-beyond-rights
