# shellcheck shell=bash
# The walk-through in docs/rollout.md: from an unsafe Tiller with releases to a safe one.
source tests/e2e/steps.sh
sed s/kube-system/team/ "$corpus/helm-init/plain.yaml" >"$WORK/plain.yaml"
succeeds kubectl create namespace team
succeeds kubectl create clusterrolebinding tiller --clusterrole cluster-admin --serviceaccount team:default
succeeds kubectl -n team create -f "$WORK/plain.yaml" -f "$corpus/release-configmaps.json"
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s

fails tillerguard audit
prints cluster-admin configmap-storage "not installed"
install_tillerguard deploy/overlays/warn
succeeds tillerguard setup -n team --yes
fails tillerguard audit
prints slipped-past exposed-releases privileged-default-account not-enforced

succeeds kubectl -n team rollout restart deployment/tiller-deploy
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
join developer
gets_in developer
succeeds tillerguard setup -n team --prune --yes
succeeds kubectl delete clusterrolebinding tiller
install_tillerguard deploy
succeeds tillerguard audit
