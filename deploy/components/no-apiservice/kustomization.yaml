# Certificates then come only through CertificateSigningRequests, and only cluster administrators list and revoke them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: '{$patch: delete, apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.tillerguard.dev}}'
