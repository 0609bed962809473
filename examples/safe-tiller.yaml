# An account of its own and releases in Secrets. It is admitted, and the webhook adds mutual TLS and loopback.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tiller, namespace: team}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tiller, namespace: team}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: tiller, namespace: team}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiller-deploy
  namespace: team
  labels: {app: helm, name: tiller}
spec:
  selector:
    matchLabels: {app: helm, name: tiller}
  template:
    metadata:
      labels: {app: helm, name: tiller}
    spec:
      serviceAccountName: tiller
      containers:
        - name: tiller
          image: ghcr.io/helm/tiller:v2.17.0
          command: [/tiller, --storage=secret]
          ports: [{name: tiller, containerPort: 44134}]
          readinessProbe:
            httpGet: {path: /readiness, port: 44135}
