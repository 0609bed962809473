# On 1.17 the cluster CA signs whatever is approved, so the right to approve would mint cluster logins.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: '{$patch: delete, apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: tillerguard-csr}}'
  - patch: '{$patch: delete, apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: tillerguard-csr}}'
