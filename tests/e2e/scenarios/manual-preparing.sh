# shellcheck shell=bash
# From Tiller to a plain `helm upgrade`, by the page on preparing. The Service has endpoints throughout.

# Before the reader gets a home of their own, which has no Helm.
helm4=$(tests/lab/helm 4)
PATH=$(dirname "$(tests/lab/helmfile)"):$PATH
source tests/e2e/manual/shop.sh

pods() { kubectl -n apps get pods -o 'jsonpath={range .items[*]}{.metadata.uid} {..restartCount} {.metadata.deletionTimestamp}{end}'; }

inherit_tiller
deploy_shop
kubectl -n apps scale deployment/shop --replicas 2
kubectl -n apps rollout status deployment/shop --timeout=120s
watch_endpoints prepared
before=$(pods)

use_helm_3
open_page docs/preparing.md
follow_to_the_end
succeeds tillerguard retire -n team --backup "$WORK/team.jsonl" --yes

say "Helm 4 goes on with the same chart, and finds nothing of ours on its path"
succeeds env PATH=/usr/bin:/bin "$helm4" upgrade shop ~/team-charts/apps/shop/chart -n apps -f ~/team-charts/apps/shop/values.yaml
prints "REVISION: 4"
kubectl -n apps rollout status deployment/shop --timeout=120s
[ "$(pods)" = "$before" ] || fail "the pods were $before, and are now $(pods)"
answering_pod
kept_endpoints
