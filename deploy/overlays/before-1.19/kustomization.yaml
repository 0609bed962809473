apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/before-1.28
  - ../../components/before-1.25
  - ../../components/before-1.21
  - ../../components/before-1.19
