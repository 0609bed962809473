apiVersion: v1
kind: Namespace
metadata:
  name: tillerguard-system
  labels:
    # Our own pods never wait on us. Before 1.21 a namespace has no label with its name, so this one does the work.
    tillerguard.dev/mode: "off"
    # While this label is here the namespace can't be deleted, since it holds every CA.
    tillerguard.dev/keep: "true"
    pod-security.kubernetes.io/enforce: restricted
