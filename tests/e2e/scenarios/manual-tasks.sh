# shellcheck shell=bash
# The task pages in the order of a Tiller's life. Between their blocks it plays the other people, and checks what the
# pages promise.
source tests/e2e/manual/cluster.sh

rolling_out() {
  inherit_tiller
  deploy blog configmap
  deploy ingress configmap
  open_page docs/rollout.md
  follow_through "tillerguard audit"
  prints cluster-admin "these releases depend on it: blog, ingress"
  follow_until "--from kube-system"
  succeeds upgrade_as_tiller clusterrole ingress

  kubectl label namespace kube-system tillerguard.dev/mode=warn
  eventually helm_init kube-system
  old_records | kubectl -n kube-system create -f -
  await_tiller kube-system
  follow_through "--from kube-system"
  fails helm_init kube-system --dry-run=server
  prints retired
  follow_through "setup -n tiller --undo"
  become admin
  kubectl -n kube-system delete deployment,service tiller-deploy
  old_records | kubectl -n kube-system delete -f -
  kubectl label namespace kube-system tillerguard.dev/mode-

  follow_to_the_end
  succeeds kubectl -n team get configmaps -l OWNER=TILLER
  prints blog.v1 ingress.v1
}

rights() {
  # An account with no rights hands none on. The gate has a scenario of its own, so the later pages go without it.
  kubectl delete clusterrolebinding tiller
  succeeds tillerguard setup -n team --prune --no-gate --yes
  prints "Add --fit-releases"
  fails upgrade_as_tiller clusterrole ingress
  prints Forbidden
  fails upgrade_as_tiller role ingress
  prints "not currently held"

  open_page docs/rights.md
  follow_through "--fit-releases"
  succeeds upgrade_as_tiller clusterrole ingress
  succeeds upgrade_as_tiller role ingress
  deploy backup secret
  follow_until "--allow-escalation"
  fails upgrade_as_tiller clusterrole backup
  prints Forbidden
  follow_to_the_end
  succeeds upgrade_as_tiller clusterrole backup
}

access() {
  new_users dev@example.com
  for user in ann bob eve; do tests/lab/cluster user "$user" release; done
  kubectl create namespace ci
  kubectl create namespace flux
  open_page docs/access.md
  follow_through "tillerguard grant"
  log_in ann bob eve

  become dev@example.com
  follow_through "helm list"
  prints "hello dev@example.com"
  follow_through "--tls-verify"
  prints "hello dev@example.com"
  follow_through "tillerguard logout"
  [ ! -e ~/.helm/key.pem ] || fail "the key is still there"

  become admin
  follow_until "tillerguard exec"
  log_in dev@example.com
  kubeconfig_with "$(kubectl -n ci create token deployer)" >"$LAB_DIR/deployer.conf"
  become deployer
  follow_through "tillerguard exec"
  prints "hello system:serviceaccount:ci:deployer"

  become admin
  follow_through "revoke -n team --user"
  gets_in ann
  is_refused dev@example.com
  # shellcheck disable=SC2034 # the page uses it
  serial=$(as eve tillerguard login -n team --home "$WORK/eve" -o json | jq -r .serial)
  follow_through "--serial"
  is_refused eve
  follow_through "revoke -A"
  is_refused ann bob

  follow_through "listen=network"
  eventually has_one_tiller_pod
  eventually busybox nc -w 3 "$(kubectl -n team get service tiller-deploy -o 'jsonpath={.spec.clusterIP}')" 44134 -e true
  succeeds operator_is_greeted
  # The next run renews a certificate that will not do.
  cp "$WORK/tls.crt" "$WORK/first.crt"
  succeeds tillerguard revoke -n team --serial "$(tillerguard access -n team -o json | jq -r '.. | select(.secret?).serial')"
  prints "Secret flux/helm-client holds"
  kubectl -n flux create job second-login --from cronjob/helm-login
  kubectl -n flux wait --for=condition=Complete job/second-login --timeout=120s
  eventually operator_is_greeted
  ! cmp -s "$WORK/tls.crt" "$WORK/first.crt" || fail "the certificate was not renewed"
  follow_to_the_end
  succeeds handshake_with ~/helm-files team
  prints "hello admin"
}

cas() {
  log_in eve
  open_page docs/cas.md
  local pod
  pod=$(tiller_pod)
  follow_until "--revoke-all"
  eventually has_restarted_since "$pod"
  gets_in eve
  follow_through "--revoke-all"
  eventually has_one_tiller_pod
  kubectl -n team wait --for=condition=Ready pods -l app=helm --timeout=120s
  fails handshake_with "$WORK/eve" team
  prints "certificate signed by unknown authority"

  new_ca ~/ca
  new_ca "$WORK/kept"
  kubectl -n kube-system create secret tls team-ca --cert "$WORK/kept.crt" --key "$WORK/kept.key"
  follow_to_the_end
  log_in eve
  succeeds openssl verify -CAfile "$WORK/kept.crt" "$WORK/eve/cert.pem"
  gets_in eve
}

leaving() {
  deploy shop secret
  kubectl -n apps rollout status deployment/shop --timeout=120s
  local before
  before=$(application)
  use_helm_3
  fails tillerguard retire -n team --backup "$WORK/early.jsonl" --yes
  prints "shop has not been migrated"

  open_page docs/leaving.md
  follow_through "migrate -n team --undo"
  succeeds tillerguard migrate -n team --yes
  succeeds helm rollback shop 1 --namespace apps --wait
  follow_through "tillerguard retire"
  kubectl -n team wait --for=delete pods -l app=helm --timeout=60s
  succeeds kubectl -n team get pods,services,secrets -l '!tillerguard.dev/tombstone,!tillerguard.dev/placeholder'
  prints "No resources found"
  fails helm_init team --dry-run=server
  prints retired "Helm 3"
  succeeds tillerguard audit
  follow_to_the_end
  eventually helm_init team --dry-run=server
  [ "$(application)" = "$before" ] || fail "the application's pod was restarted: $before, and now $(application)"
}

# The stand-in Tiller renders no chart, so this makes the call of an upgrade, with the account of Tiller's own pod.
upgrade_as_tiller() { # upgrade_as_tiller KIND NAME
  local account
  account=$(kubectl -n team get pod "$(tiller_pod)" -o 'jsonpath={.spec.serviceAccountName}')
  kubeconfig_with "$(kubectl -n team create token "$account")" >"$WORK/tiller.conf"
  kubectl --kubeconfig "$WORK/tiller.conf" -n apps patch "$1" "$2" --dry-run=server -p '{"metadata": {"labels": {"chart": "next"}}}'
}

operator_is_greeted() {
  for file in ca.crt tls.crt tls.key; do
    kubectl -n flux get secret helm-client -o json | jq -r --arg file "$file" '.data[$file] | @base64d' >"$WORK/$file"
  done
  [[ $(handshake team -ca "$WORK/ca.crt" -cert "$WORK/tls.crt" -key "$WORK/tls.key") == *"hello system:serviceaccount:flux:helm-login"* ]]
}

application() { kubectl -n apps get pods -o 'jsonpath={range .items[*]}{.metadata.uid} {..restartCount}{end}'; }

new_ca() { # new_ca FILE_STEM
  openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj "/CN=Example CA" -keyout "$1.key" -out "$1.crt" 2>/dev/null
}

rolling_out
rights
access
cas
leaving
say "Done, at $SECONDS s"
