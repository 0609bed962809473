apiVersion: v1
kind: ServiceAccount
metadata:
  name: tillerguard
  namespace: tillerguard-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tillerguard
rules:
  # Each namespace's mode and UID.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # Hardened pods, our own image, and the metadata of release ConfigMaps. RBAC can't narrow a right by label.
  - apiGroups: [""]
    resources: [pods, configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [tillerguard-tls]
    verbs: [get, list, watch, create, patch, update]
  # Whether repair mode has an account to assign.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [tiller]
    verbs: [list, watch]
  # To restart a Tiller whose certificates have changed, once its controller's template shows that it would come back.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: ["", apps]
    resources: [replicationcontrollers, replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # For caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [tillerguard]
    verbs: [get, list, watch, update]
  # The guard against deleting our namespace, which must outlive an uninstall.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [tillerguard-keep-cas]
    verbs: [get, list, watch, create, patch, update]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1.tillerguard.dev]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tillerguard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tillerguard}
subjects: [{kind: ServiceAccount, name: tillerguard, namespace: tillerguard-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tillerguard
  namespace: tillerguard-system
rules:
  # CAs and serving certificates. There is no right to delete one.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update]
  # Certificate records and journals.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tillerguard
  namespace: tillerguard-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tillerguard}
subjects: [{kind: ServiceAccount, name: tillerguard, namespace: tillerguard-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tillerguard-front-proxy
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: tillerguard, namespace: tillerguard-system}]
---
# A certificate gives all of Tiller's rights, so the built-in edit and view roles don't get this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tillerguard-admin
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [tillerguard.dev]
    resources: [clientcertificates]
    verbs: [create, get, list, delete]
  # So that a namespace's admin can hand them on: to someone who may only look, and to the gate.
  - apiGroups: [tillerguard.dev]
    resources: [viewercertificates, gatereviews]
    verbs: [create]
