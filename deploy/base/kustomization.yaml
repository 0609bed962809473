apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - rbac-csr.yaml
  - deployment.yaml
  - apiservice.yaml
  - webhooks.yaml
