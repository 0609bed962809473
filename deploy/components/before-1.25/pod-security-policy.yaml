apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata:
  name: tillerguard
  annotations:
    seccomp.security.alpha.kubernetes.io/allowedProfileNames: runtime/default
spec:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  requiredDropCapabilities: [ALL]
  volumes: [projected, secret]
  runAsUser: {rule: MustRunAsNonRoot}
  seLinux: {rule: RunAsAny}
  fsGroup: {rule: MustRunAs, ranges: [{min: 1, max: 65535}]}
  supplementalGroups: {rule: MayRunAs, ranges: [{min: 1, max: 65535}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tillerguard-pod-security
  namespace: tillerguard-system
rules:
  - apiGroups: [policy]
    resources: [podsecuritypolicies]
    resourceNames: [tillerguard]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tillerguard-pod-security
  namespace: tillerguard-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tillerguard-pod-security}
subjects: [{kind: ServiceAccount, name: tillerguard, namespace: tillerguard-system}]
