# The signer fills in caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.tillerguard.dev
spec:
  group: tillerguard.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 15
  service: {namespace: tillerguard-system, name: tillerguard, port: 9443}
