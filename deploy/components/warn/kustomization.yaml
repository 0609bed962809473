# Namespaces with no mode label are in warn mode, and nothing in them fails closed.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: tillerguard}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --default-mode=warn}
      - {op: add, path: /spec/template/spec/containers/1/args/-, value: --default-mode=warn}
  - target: {kind: ValidatingWebhookConfiguration, name: tillerguard}
    patch: |-
      - {op: add, path: /webhooks/0/namespaceSelector/matchExpressions/-, value: {key: tillerguard.dev/mode, operator: Exists}}
      - {op: replace, path: /webhooks/2/namespaceSelector/matchExpressions/1, value: {key: tillerguard.dev/mode, operator: NotIn, values: ["off", enforce, repair]}}
