# policy/v1 came in 1.21, and the seccompProfile field in 1.19.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: PodDisruptionBudget, name: tillerguard}
    patch: |-
      - {op: replace, path: /apiVersion, value: policy/v1beta1}
  - target: {kind: Deployment, name: tillerguard}
    patch: |-
      - {op: remove, path: /spec/template/spec/securityContext/seccompProfile}
      - {op: add, path: /spec/template/metadata/annotations, value: {seccomp.security.alpha.kubernetes.io/pod: runtime/default}}
  - target: {kind: Namespace, name: tillerguard-system}
    patch: |-
      - {op: remove, path: /metadata/labels/pod-security.kubernetes.io~1enforce}
