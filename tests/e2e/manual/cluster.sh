# shellcheck shell=bash
# The cluster that the manual's reader has inherited: its Tiller, its releases and its people.
source tests/e2e/manual/reader.sh
source tests/e2e/records.sh

helm3=$(dirname "$(tests/lab/helm 3)")
use_helm_2() { PATH=$PWD/tests/e2e/manual/helm2:$PATH; }
use_helm_3() { PATH=$helm3:$PATH; }
# Where `helm` is Helm 2, people install Helm 3 under this name.
mkdir "$WORK/bin"
ln -s "$helm3/helm" "$WORK/bin/helm3"
PATH=$WORK/bin:$PATH

# Stands for the image that the reader has built and pushed. The pages must set $image themselves.
ctr -a "$LAB_DIR/containerd.sock" -n k8s.io images tag "$image" registry.example.com/tillerguard:0.1.0
unset image
use_helm_2
become admin

helm_init() { kubectl apply -f "$(tiller_manifest "$1")" "${@:2}"; }
await_tiller() { kubectl -n "$1" rollout status deployment/tiller-deploy --timeout=120s; }
has_one_tiller_pod() { [[ $(tiller_pod) =~ ^tiller[^\ ]*$ ]]; }

inherit_tiller() {
  kubectl create namespace team
  kubectl create namespace apps
  kubectl create clusterrolebinding tiller --clusterrole cluster-admin --serviceaccount team:default
  helm_init team
  await_tiller team
}

deploy() { # deploy RELEASE configmap|secret: the objects of releases/RELEASE.yaml in apps, and Tiller's record of them
  local manifest=tests/e2e/manual/releases/$1.yaml
  command tillerguard post-render -n apps <"$manifest" | kubectl -n apps create -f -
  deployed_record "$1" apps "$manifest" "$manifest" |
    jq --arg storage "$2" 'if $storage == "secret" then .kind = "Secret" | .data.release |= @base64 else . end' |
    kubectl -n team create -f -
}

log_in() { # log_in USER...: people with the right, whose files `gets_in` and `is_refused` then try
  for user; do succeeds as "$user" tillerguard login -n team --home "$WORK/$user"; done
}
