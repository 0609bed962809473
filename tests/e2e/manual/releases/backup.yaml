# The rights for this amount to cluster-admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: backup}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list]}]
