# What a plain `helm init` amounts to: the default account, releases in ConfigMaps, no login. It is refused.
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
      containers:
        - name: tiller
          image: ghcr.io/helm/tiller:v2.17.0
          ports: [{name: tiller, containerPort: 44134}]
          readinessProbe:
            httpGet: {path: /readiness, port: 44135}
