# No match conditions: the webhook is called for every pod and makes the same test itself.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: MutatingWebhookConfiguration, name: tillerguard}
    patch: |-
      - {op: remove, path: /webhooks/0/matchConditions}
  - target: {kind: ValidatingWebhookConfiguration, name: tillerguard}
    patch: |-
      - {op: remove, path: /webhooks/1/matchConditions}
