# A login for a client in the namespace flux, at the Tiller of team. It belongs to no person, and renews itself.
# Set the image, and let the account in: tillerguard grant -n team --service-account flux/helm-login
apiVersion: v1
kind: ServiceAccount
metadata: {name: helm-login, namespace: flux}
---
# Made empty here, so that the job needs no right to create Secrets. Mount it in the client.
apiVersion: v1
kind: Secret
metadata: {name: helm-client, namespace: flux}
type: kubernetes.io/tls
data: {tls.crt: "", tls.key: ""}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: helm-login, namespace: flux}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [helm-client], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: helm-login, namespace: flux}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: helm-login}
subjects:
  - {kind: ServiceAccount, name: helm-login, namespace: flux}
---
apiVersion: batch/v1 # batch/v1beta1 before Kubernetes 1.21
kind: CronJob
metadata: {name: helm-login, namespace: flux}
spec:
  # login does nothing until the certificate is in the last third of its life.
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: helm-login
          restartPolicy: OnFailure
          containers:
            - name: login
              image: registry.example.com/tillerguard:0.1.0
              args: [login, --namespace=team, --secret=flux/helm-client]
              resources:
                requests: {cpu: 10m, memory: 32Mi}
                limits: {memory: 64Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                readOnlyRootFilesystem: true
                runAsNonRoot: true
                seccompProfile: {type: RuntimeDefault} # leave this out before Kubernetes 1.19
