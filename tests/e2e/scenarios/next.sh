# shellcheck shell=bash
# Someone who reads nothing but `status` goes from an open Tiller to none, and then uninstalls tillerguard beside another.
source tests/e2e/manual/shop.sh

status_line() { command tillerguard status -n team -o json | jq -r ".clusters[0].tillers[0].$1 // empty"; }
told() { (cd && status_line "$1") || true; }
pods() { kubectl -n apps get pods -o 'jsonpath={range .items[*]}{.metadata.uid} {..restartCount}{end}'; }
in_home() { (cd && eval "$1"); }

# Runs `next` until a person is needed, and leaves what explains that in $output.
go_on() {
  local command
  for _ in 1 2 3 4 5; do
    command=$(told next) needs=$(told needs)
    [ -n "$command" ] || return 0
    attempt in_home "$command"
    [ -z "$needs" ] || return 0
    [ "$status" = 0 ] || fail "exit code $status"
    taken+=("${command#tillerguard }")
  done
  fail "it goes round in circles: ${taken[*]}"
}

inherit_tiller
deploy_shop
watch_endpoints next
before=$(pods) taken=()

go_on
[[ $needs == *"--image IMAGE"* ]] || fail "it needs: $needs"
image=registry.example.com/tillerguard:0.1.0 install_tillerguard --default-mode warn

say "One command puts Tiller behind the gate, with one restart"
succeeds in_home "$(told next)"
[ "$(told stage)" = gated ] || fail "it is $(told stage)"
succeeds kubectl -n team get events --field-selector reason=SuccessfulCreate -o name
[ "$(wc -l <<<"$output")" = 2 ] || fail "Tiller has had other pods than its first and this one"

say "The old binding takes a person, and so does the upgrade"
use_helm_3
for step in "kubectl delete clusterrolebinding tiller" "helm upgrade shop"; do
  go_on
  prints "$step"
  succeeds in_home "$(grep -o "$step.*" <<<"$output" | head -n 1)"
done
go_on
[ "$(told stage) $(told releases.upgraded) $(told next)" = "retired 1 " ] || fail "this is not the end"
[[ ${taken[*]} == "setup -n team --prune migrate -n team prepare -n team "*" retire -n team "* ]] || fail "${taken[*]}"
[ "$(pods)" = "$before" ] || fail "the pods were $before, and are now $(pods)"
kept_endpoints

say "An uninstall while tillerguard is down leaves a gated Tiller shut, and open to whoever has not been revoked"
kubectl label namespace team tillerguard.dev/retired-
succeeds tillerguard setup -n team
eventually helm_init team
await_tiller team
join stayer leaver
kubectl -n tillerguard-system scale deployment/tillerguard --replicas 0
kubectl -n tillerguard-system wait --for=delete pods --all --timeout=60s
eventually tillerguard revoke -n team --user leaver --no-wait
succeeds tillerguard uninstall
prints "write every revocation" "will be locked out on"
gets_in stayer
is_refused leaver
succeeds kubectl -n team get pods -l app=helm -o 'jsonpath={.items[*].spec.containers[*].name} {..command} {..args}'
[[ $output == *--listen=127.0.0.1:44134* && $output != *tillerguard-gate* ]] || fail "it has the gate, or listens on the network"
