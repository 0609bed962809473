# shellcheck shell=bash
# Revocation that Go's TLS really honours, and each cause that login --check names.
source tests/e2e/steps.sh
install_tillerguard --default-mode enforce
start_tiller

say "Two users connect; one is revoked and refused; the other connects with the same files"
join first second
gets_in first second
files=$(cat "$WORK"/second/*.pem)
succeeds tillerguard revoke -n team --user first
gets_in second
is_refused first

say "A third logs in afterwards"
join third fourth
gets_in third fourth

say "A second revocation waits for the call in flight"
handshake_with "$WORK/second" team -hold 12s >"$WORK/held" &
holder=$!
eventually grep -q hello "$WORK/held"
pod=$(tiller_pod)
succeeds tillerguard revoke -n team --user fourth --no-wait
sleep 7
[ "$(tiller_pod)" = "$pod" ] || fail "Tiller was evicted in the middle of a call"
wait $holder
succeeds tillerguard revoke -n team --user fourth --timeout 40s
gets_in second third
is_refused first fourth

say "A restart of the signer changes nothing"
pod=$(tiller_pod)
succeeds kubectl -n tillerguard-system rollout restart deployment/tillerguard
succeeds kubectl -n tillerguard-system rollout status deployment/tillerguard --timeout=120s
gets_in second third
is_refused first fourth
[ "$(tiller_pod)" = "$pod" ] || fail "Tiller was restarted for no change"

say "Nor does a rotation"
succeeds tillerguard ca rotate -n team --yes
eventually has_restarted_since "$pod"
join fifth
gets_in second third fifth
is_refused first fourth
[ "$(cat "$WORK"/second/*.pem)" = "$files" ] || fail "the files changed"
succeeds tillerguard certs -n team
succeeds kubectl -n team get events --field-selector reason=Restarted -o name
[ "$(wc -l <<<"$output")" = 3 ] || fail "three changes should take three restarts"

say "login --check names each cause"
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
export HELM_TLS_ENABLE=true TILLER_NAMESPACE=team
diagnosis() { # diagnosis CAUSE USER FOLDER
  attempt as "$2" tillerguard login --check --home "$WORK/$3"
  [[ $output == "$1: "* && $status == $([ "$1" = ok ] && echo 0 || echo 1) ]] || fail "expected $1"
}
diagnosis ok second second
HELM_TLS_ENABLE='' diagnosis tls-off-in-shell second second
diagnosis not-logged-in second nowhere
diagnosis no-right first first
succeeds kubectl -n team create rolebinding only-view --clusterrole view --user first
diagnosis no-right first first
prints port-forward
succeeds tillerguard grant -n team --user first
diagnosis revoked first first
HELM_TLS_KEY=$WORK/third/key.pem diagnosis key-mismatch second second
succeeds tillerguard login -n default --home "$WORK/other"
diagnosis other-ca second other
HELM_TLS_CA_CERT=$WORK/second/ca.pem diagnosis other-ca second other
succeeds tillerguard login --home "$WORK/brief" --lifetime 1s
sleep 2
diagnosis expired second brief

say "With listen=network, a client in the cluster gets in through the pod's address, with its Secret's files"
succeeds kubectl label namespace team tillerguard.dev/listen=network
succeeds tillerguard login --secret operator
succeeds kubectl -n team expose deployment tiller-deploy
succeeds kubectl -n team rollout restart deployment/tiller-deploy
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
service=$(kubectl -n team get service tiller-deploy -o 'jsonpath={.spec.clusterIP}')
jq -n --arg ip "$service" '{apiVersion: "v1", kind: "Pod", metadata: {name: "operator"}, spec: {
  restartPolicy: "OnFailure", hostAliases: [{ip: $ip, hostnames: ["tiller-deploy.team"]}],
  volumes: [{name: "tls", secret: {secretName: "operator"}}],
  containers: [{name: "client", image: "localhost/client:lab", volumeMounts: [{name: "tls", mountPath: "/tls"}],
    args: ["-ca=/tls/ca.crt", "-cert=/tls/tls.crt", "-key=/tls/tls.key", "tiller-deploy.team:44134"]}]}}' >"$WORK/operator.json"
succeeds kubectl -n team create -f "$WORK/operator.json"
succeeds kubectl -n team wait --for=jsonpath='{.status.phase}'=Succeeded pod/operator --timeout=60s
succeeds kubectl -n team logs operator
prints "hello admin"

say "The last two causes: no ready pod, and a Tiller with certificates of its own"
succeeds kubectl -n team delete deployment tiller-deploy --cascade=foreground
diagnosis no-ready-pod second second
succeeds kubectl -n team create secret generic tiller-secret \
  --from-file "tls.crt=$LAB_DIR/apiserver.crt" --from-file "tls.key=$LAB_DIR/apiserver.key" --from-file "$LAB_DIR/ca.crt"
succeeds kubectl apply -f "$(tiller_manifest team secret-storage own-certificates)"
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
diagnosis own-certificates second second
