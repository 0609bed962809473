# Where PodSecurityPolicy is enforced, our pods need one that admits them. Elsewhere it does nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod-security-policy.yaml]
