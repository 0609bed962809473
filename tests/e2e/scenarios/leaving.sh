# shellcheck shell=bash
# The walk-through in docs/leaving.md: from a hardened Tiller to none, with no application pod restarted.
source tests/e2e/steps.sh
source tests/e2e/records.sh
helm() { "$(tests/lab/helm 3)" "$@"; }
application() { kubectl -n apps get pods -o 'jsonpath={range .items[*]}{.metadata.uid} {..restartCount}{end}'; }

# What an old chart rendered, in an API that this server no longer serves.
cat >"$WORK/shop.yaml" <<'YAML'
apiVersion: extensions/v1beta1
kind: Deployment
metadata: {name: shop}
spec:
  template:
    metadata: {labels: {app: shop, heritage: Tiller}}
    spec:
      containers: [{name: shop, image: "localhost/busybox:lab", args: [sleep, "3600"]}]
YAML
kubectl create namespace apps
tillerguard post-render -n apps <"$WORK/shop.yaml" | kubectl -n apps create -f -
kubectl -n apps rollout status deployment/shop --timeout=120s
before=$(application)

say "A hardened Tiller with that release, and someone who may use it"
sed s/kube-system/team/ "$corpus/helm-init/plain.yaml" >"$WORK/plain.yaml"
kubectl create namespace team
deployed_record shop apps "$WORK/shop.yaml" | kubectl -n team create -f - -f "$WORK/plain.yaml"
install_tillerguard --default-mode enforce
succeeds tillerguard setup -n team --prune --yes
join developer
gets_in developer

say "Look"
fails tillerguard releases -n team
prints removed-api frozen-label "tillerguard migrate -n team shop"
fails tillerguard retire -n team --backup "$WORK/team-releases.jsonl" --yes
prints "shop has not been migrated"

say "Migrate, go back, and migrate again"
succeeds tillerguard migrate -n team --yes
succeeds tillerguard migrate -n team --undo --yes
succeeds tillerguard migrate -n team --yes
succeeds helm history shop --namespace apps
prints deployed shop-1.2.0
succeeds helm rollback shop 1 --namespace apps --wait

say "Retire"
succeeds tillerguard retire -n team --backup "$WORK/team-releases.jsonl" --yes
kubectl -n team wait --for=delete pods -l app=helm --timeout=60s
succeeds kubectl -n team get pods,services,secrets
prints "No resources found"
fails kubectl create -f "$WORK/plain.yaml"
prints retired "Helm 3"
kubectl -n team delete service tiller-deploy --ignore-not-found
succeeds tillerguard audit
[ "$(application)" = "$before" ] || fail "the application's pod was restarted: $before, and now $(application)"
