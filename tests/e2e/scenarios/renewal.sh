# shellcheck shell=bash
# With lifetimes of a minute or two, everything is renewed several times, and no admission call fails.
source tests/e2e/steps.sh
cp -r deploy "$WORK/deploy"
lifetimes='--server-lifetime=60s, --renew-before=20s, --ca-lifetime=200s'
sed -i "s/args: \[webhook/&, $lifetimes/; s/args: \[signer/&, $lifetimes, --max-client-lifetime=60s/" "$WORK/deploy/base/deployment.yaml"
succeeds kubectl apply -k "$WORK/deploy"
await_tillerguard
start_tiller
join steady
gets_in steady

file() { kubectl -n "$1" get secret "$2" -o "jsonpath={.data.$3}"; }
versions() { sort -u "$WORK/$1" | wc -l; }
say "For 220 s, longer than the first CAs live: create Tillers as dry runs, and log in as a shell profile would"
end=$((SECONDS + 220)) calls=0
while [ $SECONDS -lt $end ]; do
  output=$(kubectl -n team run trial --dry-run=server -o json --image ghcr.io/helm/tiller:v2.17.0 --labels app=helm,name=tiller \
    --overrides '{"spec": {"serviceAccountName": "tiller"}}' -- --storage=secret 2>&1) || fail "an admission call failed: $output"
  prints --tls-verify
  output=$(as steady tillerguard login -n team --home "$WORK/steady" 2>&1) || fail "a login failed: $output"
  for secret in team/tillerguard-tls tillerguard-system/tillerguard-{webhook,signer}-tls; do
    file "${secret%/*}" "${secret#*/}" 'tls\.crt' | sha256sum >>"$WORK/${secret#*/}"
  done
  [ $((++calls % 10)) != 0 ] || gets_in steady
  sleep 1
done
gets_in steady
for secret in tillerguard-tls tillerguard-{webhook,signer}-tls; do
  echo "$secret: $(versions "$secret") certificates"
  [ "$(versions "$secret")" -ge 4 ] || fail "fewer than three renewals"
done
succeeds kubectl -n team get events --field-selector reason=CaRenewed -o 'jsonpath={.items[*].message}'
prints successor
failed=$(kubectl get --raw /metrics | grep -E '^apiserver_admission_webhook_(fail_open_count|rejection_count.*calling_webhook_error)' || true)
[ -z "$failed" ] || fail "the API server counted failed calls: $failed"
echo "$calls rounds of admission calls, none failed"
