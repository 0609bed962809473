# For Kubernetes 1.28 and later, in enforce mode. docs/install.md says when to take an overlay instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
