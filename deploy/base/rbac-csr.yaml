# The CertificateSigningRequest door. Never on a server before 1.19: there, these rights would mint cluster logins.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tillerguard-csr
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get, list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [tillerguard.dev/*]
    verbs: [approve, sign]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tillerguard-csr
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tillerguard-csr}
subjects: [{kind: ServiceAccount, name: tillerguard, namespace: tillerguard-system}]
