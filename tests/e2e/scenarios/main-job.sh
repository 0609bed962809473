# shellcheck shell=bash
# An unsafe Tiller is refused, a safe one is hardened, and only the right people get in.
source tests/e2e/steps.sh

say "Install"
install_tillerguard --default-mode enforce

say "A plain helm init is refused"
fails kubectl apply -f "$(tiller_manifest kube-system)"
prints default-service-account configmap-storage "tillerguard setup -n kube-system" "helm init --tiller-namespace kube-system"

say "With an account and Secret storage it becomes a hardened, Ready pod"
succeeds kubectl -n kube-system create serviceaccount tiller
succeeds kubectl apply -f "$(tiller_manifest kube-system secret-storage)"
succeeds kubectl -n kube-system rollout status deployment/tiller-deploy --timeout=120s
succeeds kubectl -n kube-system get pods -l tillerguard.dev/hardened=true -o 'jsonpath={.items[0].spec.containers[0].command}'
prints --tls-verify --listen=127.0.0.1:44134
succeeds kubectl -n kube-system get events --field-selector reason=Hardened -o 'jsonpath={.items[0].message}'
prints "tillerguard login -n kube-system"

say "Another pod reaches Tiller's probe port, but not port 44134"
ip=$(kubectl -n kube-system get pods -l app=helm -o 'jsonpath={.items[0].status.podIP}')
succeeds kubectl run neighbour --image=localhost/busybox:lab -- sleep 600
succeeds kubectl wait --for=condition=Ready pod/neighbour --timeout=60s
succeeds kubectl exec neighbour -- busybox wget -qO- "http://$ip:44135/readiness"
fails kubectl exec neighbour -- busybox nc -w 3 "$ip" 44134
prints "Connection refused"

say "A user with the right gets a certificate from kubectl create -f, and from login"
new_users admitted outsider
succeeds kubectl -n kube-system create rolebinding admitted --clusterrole=admin --user=admitted
succeeds as admitted examples/client-certificate.sh kube-system "$WORK/by-kubectl"
succeeds as admitted handshake_with "$WORK/by-kubectl" kube-system
prints "hello admitted"
succeeds as admitted tillerguard login -n kube-system --home "$WORK/by-login"
succeeds as admitted handshake_with "$WORK/by-login" kube-system
prints "hello admitted"

say "A user without the right gets 403"
fails as outsider examples/client-certificate.sh kube-system "$WORK/refused"
prints Forbidden
fails as outsider tillerguard login -n kube-system --home "$WORK/refused"
prints "(403)"

say "No certificate, or another namespace's, fails the handshake"
fails handshake kube-system -ca "$WORK/by-login/ca.pem"
prints "tls: bad certificate"
succeeds tillerguard login -n default --home "$WORK/other"
fails handshake kube-system -ca "$WORK/by-login/ca.pem" -cert "$WORK/other/cert.pem" -key "$WORK/other/key.pem" -force
prints "tls: bad certificate"

say "Tiller's Secret comes back when deleted, and the same files still open a restarted Tiller"
succeeds kubectl -n kube-system delete secret tillerguard-tls
eventually kubectl -n kube-system get secret tillerguard-tls
succeeds kubectl -n kube-system rollout restart deployment/tiller-deploy
succeeds kubectl -n kube-system rollout status deployment/tiller-deploy --timeout=120s
succeeds as admitted handshake_with "$WORK/by-login" kube-system
prints "hello admitted"
