# shellcheck shell=bash
# A release of an old chart whose Service answers, and a watch on its endpoints.
source tests/e2e/manual/cluster.sh

template() { # template API_VERSION LABELS
  cat <<YAML
apiVersion: $1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 1
  selector: {matchLabels: {$2}}
  template:
    metadata: {labels: {$2}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: shop
          image: localhost/busybox:lab
          args: [httpd, -f, -p, "8080", -h, /etc]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {$2}, ports: [{port: 80, targetPort: 8080}]}
YAML
}

old_labels="app: shop, heritage: {{ .Release.Service }}"
addresses='jsonpath=ready:{.subsets[*].addresses[*].ip}{"\n"}'
answering_pod() { busybox timeout 2 busybox wget -qO- "http://$(kubectl -n apps get service shop -o 'jsonpath={.spec.clusterIP}')/hostname"; }

watch_endpoints() { # watch_endpoints NAME
  eventually answering_pod
  seen=$WORK/endpoints-$1
  kubectl -n apps get endpoints shop -o "$addresses" --watch >"$seen" 2>/dev/null &
  watcher=$!
  eventually test -s "$seen"
}

kept_endpoints() {
  kill "$watcher" || fail "the watch ended early"
  ! grep -qx ready: "$seen" || fail "the Service had no endpoints for a time"
  say "The Service had endpoints throughout: $(paste -sd ' ' "$seen")"
}

deploy_shop() {
  template extensions/v1beta1 "$old_labels" >"$WORK/template.yaml"
  template extensions/v1beta1 "app: shop, heritage: Tiller" >"$WORK/manifest.yaml"
  command tillerguard post-render -n apps <"$WORK/manifest.yaml" | kubectl -n apps create -f -
  deployed_record shop apps "$WORK/manifest.yaml" "$WORK/template.yaml" | kubectl -n team create -f -
}
