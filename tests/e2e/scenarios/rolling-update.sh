# shellcheck shell=bash
# No admission call fails while our pods are replaced under load.
source tests/e2e/steps.sh
install_tillerguard --default-mode enforce
start_tiller

jq .request.object examples/review-safe.json >"$WORK/pod.json"
load() {
  for _ in $(seq 2000); do
    [ ! -e "$WORK/stop" ] || return 0
    kubectl create --raw '/api/v1/namespaces/team/pods?dryRun=All' -f "$WORK/pod.json" >>"$WORK/replies-$1" 2>&1 || true
  done
}
load 1 &
load 2 &
for _ in 1 2; do
  succeeds kubectl -n tillerguard-system rollout restart deployment/tillerguard
  succeeds kubectl -n tillerguard-system rollout status deployment/tillerguard --timeout=120s
done
succeeds kubectl -n tillerguard-system delete "$(kubectl -n tillerguard-system get pods -o name --sort-by .metadata.creationTimestamp | tail -n 1)"
touch "$WORK/stop"
wait
! grep -hv -e --tls-verify -e ^Warning "$WORK"/replies-* || fail "some calls failed"
echo "$(cat "$WORK"/replies-* | grep -c -e --tls-verify) Tiller pods were patched, and no call failed"
