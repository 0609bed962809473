apiVersion: apps/v1
kind: Deployment
metadata:
  name: tillerguard
  namespace: tillerguard-system
  labels: {app.kubernetes.io/name: tillerguard}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: tillerguard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tillerguard}
    spec:
      serviceAccountName: tillerguard
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: tillerguard}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Before 1.19 a projected token is readable only through this group.
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: localhost/tillerguard:0.1.0
          command: [tillerguard]
          args: [webhook]
          ports: [{name: webhook, containerPort: 8443}]
          readinessProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /healthz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: signer
          image: localhost/tillerguard:0.1.0
          command: [tillerguard]
          args: [signer, "--webhook-addr=127.0.0.1:8443"]
          ports: [{name: signer, containerPort: 9443}]
          readinessProbe:
            httpGet: {scheme: HTTPS, port: signer, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: signer, path: /healthz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: tillerguard
  namespace: tillerguard-system
  labels: {app.kubernetes.io/name: tillerguard}
spec:
  selector: {app.kubernetes.io/name: tillerguard}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: signer, port: 9443, targetPort: signer}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tillerguard
  namespace: tillerguard-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tillerguard}
