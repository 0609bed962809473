# The least that the API server's own policies must do to stand in for the webhook, in namespaces labelled peer=cel.
# They read only one spelling of a flag, and make no certificate.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tiller}
spec:
  matchConstraints:
    resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  variables:
    - {name: tillers, expression: "object.spec.containers.filter(each, each.image.contains('tiller'))"}
  validations:
    - message: give Tiller a ServiceAccount of its own
      expression: size(variables.tillers) == 0 || object.spec.serviceAccountName != 'default'
    - message: keep Tiller's releases in Secrets
      expression: variables.tillers.all(each, '--storage=secret' in each.?command.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tiller}
spec:
  policyName: tiller
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {peer: cel}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: tiller}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  matchConditions:
    - {name: first-container, expression: "object.spec.containers[0].image.contains('tiller')"}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{
              name: 'tls', secret: Object.spec.volumes.secret{secretName: 'tiller-tls'}}},
            JSONPatch{op: 'add', path: '/spec/containers/0/volumeMounts/-', value: Object.spec.containers.volumeMounts{
              name: 'tls', mountPath: '/tls'}},
            JSONPatch{op: 'add', path: '/spec/containers/0/args', value: [
              '--listen=127.0.0.1:44134', '--tls-verify',
              '--tls-ca-cert=/tls/ca.crt', '--tls-cert=/tls/tls.crt', '--tls-key=/tls/tls.key']}
          ]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: tiller}
spec:
  policyName: tiller
  matchResources: {namespaceSelector: {matchLabels: {peer: cel}}}
