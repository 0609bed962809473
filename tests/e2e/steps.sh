# shellcheck shell=bash
# What the scenarios share. Each step prints its command and output, so a run is also a transcript.
set -euo pipefail

say() { printf '\n# %s\n' "$*"; }

fail() {
  echo "FAILED: $*" >&2
  KUBECONFIG=$LAB_DIR/admin.conf kubectl get pods -A >&2
  KUBECONFIG=$LAB_DIR/admin.conf kubectl -n tillerguard-system logs --all-containers --tail 20 -l app.kubernetes.io/name=tillerguard >&2
  exit 1
}

attempt() { # attempt CMD...: sets $output and $status
  is_explained
  echo "\$ ${*//$WORK\//}"
  status=0
  output=$("$@" 2>&1) || status=$?
  [ -z "$output" ] || echo "${output//$WORK\//}"
}

succeeds() { attempt "$@"; [ "$status" = 0 ] || fail "exit code $status"; }
# A typo fails too, so `prints` must name the reason before the next step.
fails() { attempt "$@"; [ "$status" != 0 ] || fail "it should have failed"; unexplained=$*; }
prints() { for text; do [[ $output == *"$text"* ]] || fail "the output lacks: $text"; done; unexplained=; }
is_explained() { [ -z "${unexplained:-}" ] || fail "nothing checked why this failed: $unexplained"; }
trap '[ $? != 0 ] || is_explained' EXIT

eventually() {
  for _ in $(seq 180); do "$@" &>/dev/null && return; sleep 1; done
  fail "never true: $*"
}

as() { KUBECONFIG=$LAB_DIR/$1.conf "${@:2}"; }
kubeconfig_with() { kubectl config view --raw -o json | jq --arg token "$1" '.users[0].user = {$token}'; }
new_users() { for user; do tests/lab/cluster user "$user" >/dev/null; done; }

tiller_manifest() { # tiller_manifest NAMESPACE [PATCH...]: writes the open Tiller of tests/fixtures, and prints its path
  local folder patch
  folder=$(mktemp -d -p "$WORK")
  sed "s/kube-system/$1/g" tests/fixtures/open-tiller.yaml >"$folder/open.yaml"
  echo $'resources: [open.yaml]\npatches:' >"$folder/kustomization.yaml"
  for patch in "${@:2}"; do
    { echo $'apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: any}'; cat "tests/fixtures/$patch.yaml"; } >"$folder/$patch.yaml"
    echo "- {path: $patch.yaml, target: {kind: Deployment}}" >>"$folder/kustomization.yaml"
  done
  kubectl kustomize "$folder" --output "$folder/tiller.yaml"
  echo "$folder/tiller.yaml"
}

image=$(sed -n 's/^ *image: //p' deploy/base/deployment.yaml | head -n 1)

install_tillerguard() { # install_tillerguard MANIFESTS_FLAG...
  succeeds bash -o pipefail -c "tillerguard manifests --image $image $* | kubectl apply -f -"
  await_tillerguard
}

await_tillerguard() {
  succeeds kubectl -n tillerguard-system rollout status deployment/tillerguard --timeout=120s
  succeeds kubectl wait --for=condition=Available apiservice/v1.tillerguard.dev --timeout=120s
}

# Each client gets a port-forward of its own, since a refused handshake may end one.
forwarded() { # forwarded NAMESPACE CMD...: runs CMD with Tiller's address in place of the word ADDRESS
  local log port='' result=0
  log=$(mktemp -p "$WORK")
  kubectl -n "$1" port-forward --address 127.0.0.1 deployment/tiller-deploy :44134 &>"$log" &
  local forwarder=$!
  while [ -z "$port" ] && kill -0 $forwarder 2>/dev/null; do
    sleep 0.1
    port=$(sed -n 's/^Forwarding from 127.0.0.1:\([0-9]*\).*/\1/p' "$log")
  done
  [ -n "$port" ] || { cat "$log"; return 1; }
  shift
  "${@/#ADDRESS/127.0.0.1:$port}" || result=$?
  kill $forwarder 2>/dev/null || true
  return $result
}

handshake() { forwarded "$1" client "${@:2}" ADDRESS; } # handshake NAMESPACE CLIENT_FLAG...

handshake_with() { # handshake_with FOLDER NAMESPACE CLIENT_FLAG...
  handshake "$2" -ca "$1/ca.pem" -cert "$1/cert.pem" -key "$1/key.pem" "${@:3}"
}

# A hardened Tiller in namespace team.
start_tiller() {
  succeeds kubectl create namespace team
  succeeds kubectl apply -f examples/safe-tiller.yaml
  succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
}

join() { # join USER...: each is granted access to team, and logs in
  new_users "$@"
  for user; do
    succeeds tillerguard grant -n team --user "$user"
    succeeds as "$user" tillerguard login -n team --home "$WORK/$user"
  done
}

# One handshake decides, since Tiller may be restarted between two.
gets_in() { # gets_in USER...: at once, or as soon as a restarting Tiller is ready
  is_explained
  for user; do
    eventually is_greeted "$user"
    echo "$user gets in"
  done
}

is_greeted() { [[ $(handshake_with "$WORK/$1" team) == *"hello $1"* ]]; }

is_refused() { # is_refused USER...: by a Tiller that is up
  for user; do
    fails handshake_with "$WORK/$user" team
    prints "tls: bad certificate"
  done
}

tiller_pod() { kubectl -n team get pods -l app=helm -o 'jsonpath={.items[*].metadata.name}'; }
has_restarted_since() { [[ $(tiller_pod) == tiller* && $(tiller_pod) != *"$1"* ]]; }
