# shellcheck shell=bash
# docs/install.md, which ends with an empty cluster, and then the README's way from an inherited Tiller to none.
source tests/e2e/manual/cluster.sh

kubectl label namespace default tillerguard.dev/mode=warn tillerguard.dev/retired=true
open_page docs/install.md
follow_through "tillerguard uninstall"
succeeds kubectl get namespace tillerguard-system -o 'jsonpath={.status.phase}'
prints Active
follow_to_the_end
is_unguarded() { [ -z "$(kubectl get validatingwebhookconfigurations -o name)" ]; }
eventually is_unguarded
succeeds kubectl get namespace default --show-labels
[[ $output != *tillerguard* ]] || fail "a label of ours is left"

inherit_tiller
deploy shop configmap
unset image
open_page README.md
follow_through "tillerguard status"
fails tillerguard audit
prints default-service-account stuck-releases
follow_through "tillerguard grant"
for user in dev@example.com leaver@example.com; do tests/lab/cluster user "$user" developers; done
log_in leaver@example.com
become dev@example.com
follow_through "helm list"
prints "through the gate"
become admin
follow_through "tillerguard revoke"
fails forwarded team env caller -home "$WORK/leaver@example.com" ADDRESS list
prints "your certificate has been revoked"
follow_to_the_end
use_helm_3
succeeds helm status shop --namespace apps
prints "STATUS: deployed"
