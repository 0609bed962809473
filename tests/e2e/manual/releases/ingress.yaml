# This needs more than the ordinary roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ingress}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ingress}
rules: [{apiGroups: [""], resources: [endpoints], verbs: [get, update]}]
