# shellcheck shell=bash
# A Service keeps its endpoints through the steps of the page on conversion, and gets them back after a plain upgrade.

# Before the reader gets a home of their own, which has no Helm.
helm4=$(dirname "$(tests/lab/helm 4)")
source tests/e2e/manual/shop.sh

has_no_endpoints() { [ "$(kubectl -n apps get endpoints shop -o "$addresses")" = ready: ]; }
is_served_by_another_than() { [[ $(answering_pod) == shop-* && $(kubectl -n apps get pods -o name) != *"$1"* ]]; }

kubectl create namespace team
kubectl create namespace apps
deploy_shop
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
