# shellcheck shell=bash
# One person is revoked during another's long upgrade. The stand-in Tiller keeps no records, so an open connection and
# a record written here play the upgrade.
source tests/e2e/steps.sh
install_tillerguard --default-mode enforce
start_tiller
join leaver deployer robbed
gets_in leaver deployer

begin_upgrade() { # begin_upgrade REVISION SECONDS: sets $upgrade
  succeeds kubectl -n team create secret generic "shop.v$1"
  succeeds kubectl -n team label secret "shop.v$1" OWNER=TILLER NAME=shop "VERSION=$1" STATUS=PENDING_UPGRADE
  handshake_with "$WORK/deployer" team -hold "$2s" >"$WORK/upgrade-$1" &
  upgrade=$!
  eventually grep -q hello "$WORK/upgrade-$1"
}

say "The revocation waits for an upgrade that takes more than a minute"
pod=$(tiller_pod)
begin_upgrade 1 80
tillerguard revoke -n team --user leaver &>"$WORK/revoke" &
revoke=$!
eventually grep -q "The revoked key works until then" "$WORK/revoke"

say "A CI job that starts meanwhile waits for the restart, and then gets in"
# The helper finds Tiller through its Deployment, which a grant does not let anyone read.
export -f handshake forwarded
as deployer tillerguard exec -n team -- env "KUBECONFIG=$LAB_DIR/admin.conf" bash -c 'handshake team' &>"$WORK/job" &
job=$!
sleep 70
[ "$(tiller_pod)" = "$pod" ] || fail "Tiller was evicted in the middle of the upgrade"
succeeds kubectl -n team label --overwrite secret shop.v1 STATUS=DEPLOYED
wait $upgrade || fail "the upgrade failed"
wait $revoke || fail "revoke failed: $(cat "$WORK/revoke")"

say "As soon as revoke returns, those who are kept get in and the revoked key does not"
succeeds handshake_with "$WORK/deployer" team
prints "hello deployer"
is_refused leaver
succeeds cat "$WORK/revoke"
prints "will restart" "the upgrade of release shop (revision 1)" "no longer accepts"
[[ $output != *warning* ]] || fail "nothing was cut, and no right remains"
wait $job || fail "the job failed: $(cat "$WORK/job")"
succeeds cat "$WORK/job"
prints "Waiting for the Tiller" "hello deployer"

say "For a stolen key, --now cuts the upgrade and says how to mend it"
begin_upgrade 2 40
succeeds tillerguard revoke -n team --user robbed --now --timeout 30s
prints "That cuts what is in flight" "helm rollback shop 1"
is_refused robbed
wait $upgrade
