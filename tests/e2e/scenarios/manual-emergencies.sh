# shellcheck shell=bash
# What the manual says to do when our account is stolen, and when tillerguard is down.
source tests/e2e/manual/reader.sh

our_secrets() { kubectl -n tillerguard-system get secrets tillerguard-webhook-tls tillerguard-signer-tls -o json; }

# The lines of base64 in every CA by which the API server knows us.
trusted_by_the_api_server() {
  kubectl get validatingwebhookconfiguration/tillerguard mutatingwebhookconfiguration/tillerguard \
    apiservice/v1.tillerguard.dev -o json | jq -r '.. | .caBundle? // empty | @base64d' | grep -v -e ----- -e '^$'
}

is_shut_out() { [[ $(as "$1" kubectl -n tillerguard-system get secrets 2>&1) == *Unauthorized* ]]; }
has_ended() { ! kill -0 "$1"; }

stolen_account() {
  local signatures
  kubeconfig_with "$(kubectl -n tillerguard-system create token tillerguard)" >"$LAB_DIR/thief.conf"
  as thief kubectl -n tillerguard-system get secrets --watch -o name &>"$WORK/stolen" &
  local watcher=$!
  eventually grep tillerguard-signer-tls "$WORK/stolen"
  # A certificate's last full line is part of its signature.
  signatures=$(our_secrets | jq -r '.items[].data["ca.crt"] | @base64d | split("\n") | map(select(length == 64))[-1]')
  trusted_by_the_api_server | grep -cFf <(echo "$signatures")

  open_page docs/threat-model.md
  follow_through "delete serviceaccount"
  eventually is_shut_out thief
  kubectl -n tillerguard-system create secret generic before-the-restart
  eventually grep before-the-restart "$WORK/stolen"
  tests/lab/cluster restart-api
  eventually has_ended $watcher
  follow_to_the_end
  succeeds is_shut_out thief
  [[ $(trusted_by_the_api_server | grep -cFf <(echo "$signatures")) = 0 ]] || fail "a stolen serving key is still trusted"
  fails handshake_with "$WORK/ann" team
  prints "certificate signed by unknown authority"
  succeeds as ann tillerguard login -n team --home "$WORK/ann"
  gets_in ann
}

outage() {
  kubectl -n tillerguard-system get secrets -o name >"$WORK/secrets"
  open_page docs/operations.md
  follow_through "get pods"
  prints "judged a Tiller"
  kubectl -n tillerguard-system scale deployment/tillerguard --replicas 0
  kubectl -n tillerguard-system wait --for=delete pods --all --timeout=60s
  gets_in ann
  fails kubectl apply --dry-run=server -f "$(tiller_manifest kube-system)"
  prints "failed calling webhook"

  follow_through "kubectl delete"
  eventually kubectl apply --dry-run=server -f "$(tiller_manifest kube-system)"
  succeeds diff "$WORK/secrets" <(kubectl -n tillerguard-system get secrets -o name)
  # This Tiller was hardened by the webhook alone.
  follow_through "tillerguard setup"
  succeeds kubectl -n team delete pods -l app=helm
  gets_in ann
  fails handshake team -ca "$WORK/ann/ca.pem"
  prints "tls: bad certificate"
  follow_to_the_end
  prints Hardened Issued Restarted

  install_tillerguard --default-mode enforce
  succeeds as ann tillerguard login -n team --home "$WORK/ann"
  gets_in ann
}

become admin
install_tillerguard --default-mode enforce
start_tiller
join ann
stolen_account
outage
