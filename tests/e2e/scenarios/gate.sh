# shellcheck shell=bash
# The gate in a real pod, by its page of the manual: a deployer, a viewer, a revocation during a long upgrade, an
# upgrade of tillerguard, an outage, and a restart with tillerguard switched off.
source tests/e2e/manual/reader.sh

call() { # call USER 'FLAG...' COMMAND [RELEASE]
  local flags
  read -ra flags <<<"$2"
  forwarded team env caller -home "$WORK/$1" "${flags[@]}" ADDRESS "${@:3}"
}
diagnosis() { HELM_TLS_ENABLE=true TILLER_NAMESPACE=team as "$1" tillerguard login --check --home "$WORK/$1"; }
# A restarted container keeps its pod's name.
tiller_run() { kubectl -n team get pods -l app=helm -o 'jsonpath={..metadata.name} {..restartCount}'; }
is_upgrading() { [[ $(command tillerguard history -n team) == *unknown* ]]; }
has_two_replicas() { [ "$(kubectl -n tillerguard-system get pods -o name | wc -l)" = 2 ]; }

become admin
install_tillerguard --default-mode enforce
start_tiller
join ann leaver
new_users oncall

say "Where the gate's image can't be pulled, Tiller is left as it was"
before=$(tiller_run)
succeeds kubectl -n tillerguard-system patch deployment tillerguard --type json \
  -p '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--gate-image=localhost/absent:1"}]'
await_tillerguard
eventually has_two_replicas
fails tillerguard setup -n team --gate
prints ImagePull "Tiller was not stopped"
[ "$(tiller_run)" = "$before" ] || fail "Tiller was restarted"
succeeds kubectl -n tillerguard-system rollout undo deployment/tillerguard
await_tillerguard
eventually has_two_replicas

open_page docs/gate.md
follow_through "--gate"
before=$(tiller_run)
succeeds call ann '-values hunter2' install shop
succeeds call leaver '-version 1.1.0' upgrade shop
succeeds forwarded team env caller ADDRESS ping
succeeds diagnosis ann

follow_through "--view"
succeeds as oncall tillerguard login -n team --home "$WORK/oncall"
succeeds call oncall '' history shop
[[ $output == *1.1.0* && $output != *hunter2* ]] || fail "a viewer must see the revisions and no value"
fails call oncall '' delete shop
prints "you may only run helm list, status and history"

say "A revocation during someone else's long upgrade"
call ann '-values sleep=12s -version 1.2.0' upgrade shop &
upgrade=$!
eventually is_upgrading
follow_through "tillerguard revoke"
prints "Tiller has not restarted"
succeeds kubectl -n team create rolebinding still-forwards --role tillerguard-access --user leaver
fails call leaver '' list
prints "your certificate has been revoked"
fails diagnosis leaver
prints "revoked: "
is_upgrading || fail "the upgrade was over too soon to show anything"
wait $upgrade
follow_through "tillerguard history"

say "Neither a rotation nor a restart of tillerguard restarts Tiller, or loses its history"
succeeds tillerguard ca rotate -n team
succeeds kubectl -n tillerguard-system rollout restart deployment/tillerguard
await_tillerguard
succeeds call ann '' rollback shop
succeeds tillerguard history -n team
prints install refused rollback
[ "$(tiller_run)" = "$before" ] || fail "Tiller was restarted"

say "An outage"
kubectl -n tillerguard-system scale deployment/tillerguard --replicas 0
kubectl -n tillerguard-system wait --for=delete pods --all --timeout=60s
fails diagnosis ann
prints "signer-down: "
fails tillerguard setup -n team --no-gate
prints "failed calling webhook"
follow_through "tillerguard harden"
gets_in ann
is_refused leaver oncall
kubectl -n tillerguard-system scale deployment/tillerguard --replicas 2
await_tillerguard
follow_through "--gate"
succeeds call oncall '' list

follow_to_the_end
gets_in ann
is_refused leaver oncall
fails diagnosis oncall
prints "no-gate: "

say "With tillerguard switched off, a Tiller that setup has been to restarts shut"
# The emergency commands have hardened this workload by hand, so it starts afresh.
kubectl -n team delete deployment tiller-deploy --cascade=foreground
succeeds kubectl apply -f examples/safe-tiller.yaml
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
fails tillerguard audit -n team
prints depends-on-webhook
succeeds tillerguard setup -n team --gate
succeeds call oncall '' list
open_page docs/operations.md
follow_through "kubectl delete"
kubectl -n tillerguard-system scale deployment/tillerguard --replicas 0
eventually kubectl apply --dry-run=server -f "$(tiller_manifest kube-system)"
succeeds kubectl -n team delete pods -l app=helm
gets_in ann
is_refused leaver oncall
succeeds kubectl -n team get pods -l app=helm -o 'jsonpath={.items[*].spec.containers[*].name}'
[ "$output" = tiller ] || fail "the webhook has patched this pod"
fails handshake team -ca "$WORK/ann/ca.pem"
prints "tls: bad certificate"
