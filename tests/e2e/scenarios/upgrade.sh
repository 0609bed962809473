# shellcheck shell=bash
# The life of an install, as docs/install.md has it: from the last release, through an upgrade and a
# change of mode, to an uninstall. The CAs, records and logins that the old release made keep working.
source tests/e2e/steps.sh
source tests/e2e/records.sh
released=$(tests/lab/build-released)
authorities() { tillerguard ca show -n team -o json | jq -c '[.authorities[].keyId]'; }
is_refusing() { [[ $(kubectl -n default create --dry-run=server -f "$WORK/plain.yaml" 2>&1) == *"unsafe Tiller"* ]]; }
is_warning() { kubectl -n default create --dry-run=server -f "$WORK/plain.yaml" 2>&1 | grep -c "^Warning: default-service"; }
grep -v 'namespace: team' "$(tiller_manifest team)" >"$WORK/plain.yaml"

say "The old release hardens a Tiller, lets three people in, and shuts one out"
install -D "$released" "$WORK/old/usr/local/bin/tillerguard"
tests/lab/cluster image localhost/tillerguard:old "$WORK/old" 65532 /usr/local/bin/tillerguard
new_path=$PATH
PATH=$WORK/old/usr/local/bin:$PATH
image=localhost/tillerguard:old install_tillerguard
kubectl create namespace team
succeeds kubectl label namespace team tillerguard.dev/mode=warn
eventually kubectl -n team apply -f "$WORK/plain.yaml"
old_records | kubectl -n team create -f -
template() { kubectl -n team get deployment tiller-deploy -o json | jq -Sc '.spec.template | del(.metadata.annotations)'; }
original=$(template)
succeeds tillerguard setup -n team --yes
succeeds kubectl -n team rollout restart deployment/tiller-deploy
succeeds kubectl -n team rollout status deployment/tiller-deploy --timeout=120s
join stayer leaver revoked
succeeds tillerguard revoke -n team --user revoked
succeeds tillerguard ca export -n team --file "$WORK/ca.json"
gets_in stayer leaver
before=$(authorities)
pod=$(tiller_pod)

say "The upgrade restarts no Tiller, and changes nobody's access"
PATH=$new_path
install_tillerguard
gets_in stayer leaver
is_refused revoked
[ "$(authorities) $(tiller_pod)" = "$before $pod" ] || fail "the CAs or Tiller's pod changed"
succeeds as stayer tillerguard login -n team --home "$WORK/stayer"
prints "Already logged in"

say "The new release works on what the old one stored, and the old command line on the new services"
succeeds tillerguard setup -n team --prune --yes
prints "delete 3 moved ConfigMaps" "mutual TLS" "Tiller runs with no gate"
succeeds tillerguard revoke -n team --user leaver
succeeds tillerguard ca import -n team --backup "$WORK/ca.json" --yes
succeeds as stayer "$released" login -n team --home "$WORK/stayer" --renew
gets_in stayer
is_refused leaver revoked

say "A change of mode, and back"
install_tillerguard --default-mode warn
eventually is_warning
install_tillerguard
eventually is_refusing

say "An uninstall keeps the CAs, and the next install picks them up"
before=$(authorities)
uninstall() { tillerguard manifests --image "$image" | kubectl delete -f -; }
fails uninstall
prints "holds every CA, so it was kept"
succeeds kubectl -n default create --dry-run=server -f "$WORK/plain.yaml"
succeeds kubectl -n team delete pods -l app=helm
gets_in stayer
is_refused leaver revoked
install_tillerguard
[ "$(authorities)" = "$before" ] || fail "the CAs changed"
gets_in stayer

say "An undo takes back the setup of both releases"
succeeds tillerguard setup -n team --undo --yes
[ "$(template)" = "$original" ] || fail "Tiller's template is not as it was: $(template)"
