# shellcheck shell=bash
# A Service keeps its endpoints through the steps of the page on conversion, and gets them back after a plain upgrade.

# Before the reader gets a home of their own, which has no Helm.
helm4=$(dirname "$(tests/lab/helm 4)")
source tests/e2e/manual/cluster.sh

template() { # template API_VERSION LABELS
  cat <<YAML
apiVersion: $1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {$2}}
  template:
    metadata: {labels: {$2}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: shop
          image: localhost/busybox:lab
          args: [httpd, -f, -p, "8080", -h, /etc]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {$2}, ports: [{port: 80, targetPort: 8080}]}
YAML
}

old_labels="app: shop, heritage: {{ .Release.Service }}"
addresses='jsonpath=ready:{.subsets[*].addresses[*].ip}{"\n"}'
has_no_endpoints() { [ "$(kubectl -n apps get endpoints shop -o "$addresses")" = ready: ]; }
answering_pod() { busybox timeout 2 busybox wget -qO- "http://$(kubectl -n apps get service shop -o 'jsonpath={.spec.clusterIP}')/hostname"; }
is_served_by_another_than() { [[ $(answering_pod) == shop-* && $(kubectl -n apps get pods -o name) != *"$1"* ]]; }

watch_endpoints() { # watch_endpoints NAME
  eventually answering_pod
  seen=$WORK/endpoints-$1
  kubectl -n apps get endpoints shop -o "$addresses" --watch >"$seen" 2>/dev/null &
  watcher=$!
  eventually test -s "$seen"
}

kept_endpoints() {
  kill "$watcher" || fail "the watch ended early"
  ! grep -qx ready: "$seen" || fail "the Service had no endpoints for a time"
  say "The Service had endpoints throughout: $(paste -sd ' ' "$seen")"
}

kubectl create namespace team
kubectl create namespace apps
template extensions/v1beta1 "$old_labels" >"$WORK/template.yaml"
template extensions/v1beta1 "app: shop, heritage: Tiller" >"$WORK/manifest.yaml"
command tillerguard post-render -n apps <"$WORK/manifest.yaml" | kubectl -n apps create -f -
deployed_record shop apps "$WORK/manifest.yaml" "$WORK/template.yaml" | kubectl -n team create -f -
watch_endpoints old-chart
pod=$(answering_pod)

open_page docs/conversion.md
follow_through "tillerguard releases -n team"
succeeds tillerguard migrate -n team --yes
use_helm_3
follow_until "--write-plugin"
PATH=$helm4:$PATH
follow_through "--write-plugin"
# Only Helm 4 prints this line.
prints "DESCRIPTION: Upgrade complete"
use_helm_3
kept_endpoints

say "A plain upgrade fails halfway, and the page on troubleshooting mends it"
template apps/v1 "$old_labels" >~/shop/templates/all.yaml
fails helm upgrade shop ~/shop -n apps
prints "field is immutable"
eventually has_no_endpoints
resume=$next
# That page's other blocks need other clusters.
sed -n '/^### .field is immutable/,/^### .but/p' docs/troubleshooting.md >"$WORK/troubleshooting.md"
open_page "$WORK/troubleshooting.md"
follow_to_the_end
watch_endpoints next-chart
[ "$(answering_pod)" = "$pod" ] || fail "the pod was replaced"

open_page docs/conversion.md
next=$resume
cp -r ~/shop ~/shop-2
template apps/v1 "app.kubernetes.io/name: shop" >~/shop-2/templates/all.yaml
follow_through "delete replicaset"
eventually is_served_by_another_than "$pod"
kept_endpoints

new_users dev@example.com
fails as dev@example.com helm history shop -n apps
prints forbidden
follow_to_the_end
eventually as dev@example.com helm history shop -n apps
say "Done, at $SECONDS s"
