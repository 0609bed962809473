# The webhook fills in caBundle. The match conditions repeat `mentions_tiller` and `has_helm_labels` in
# src/tiller/mod.rs, and guard each field with has(), so that they never fail.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tillerguard
  # Without this, AKS makes the webhooks skip kube-system.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  - name: harden.tillerguard.dev
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1, v1beta1]
    clientConfig:
      service: {namespace: tillerguard-system, name: tillerguard, path: /mutate}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [tillerguard-system]}
        - {key: tillerguard.dev/mode, operator: NotIn, values: ["off"]}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    matchConditions:
      - name: may-hold-a-tiller
        expression: |-
          (has(object.metadata.labels) && 'name' in object.metadata.labels && object.metadata.labels['name'] == 'tiller')
          || has(object.spec) && ['containers', 'initContainers', 'ephemeralContainers'].exists(list,
            list in object.spec && object.spec[list] != null && object.spec[list].exists(c,
              (has(c.name) && c.name == 'tiller')
              || (has(c.image) && c.image.contains('tiller'))
              || (has(c.command) && c.command.exists(word, word.contains('tiller')))
              || (has(c.args) && c.args.exists(word, word.contains('tiller')))
              || (has(c.env) && c.env.exists(e, has(e.value) && e.value.contains('tiller')))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tillerguard
  # Without this, AKS makes the webhooks skip kube-system.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  # The only entry that fails closed: while we are down, nothing new with Helm's labels is created.
  - name: helm-labels.tillerguard.dev
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1, v1beta1]
    clientConfig:
      service: {namespace: tillerguard-system, name: tillerguard, path: /validate}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [tillerguard-system]}
        - {key: tillerguard.dev/mode, operator: NotIn, values: ["off", warn]}
    objectSelector:
      matchLabels: {app: helm, name: tiller}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, replicationcontrollers]}
      - {operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1, v1beta1], resources: [jobs, cronjobs]}
  - name: validate.tillerguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1, v1beta1]
    clientConfig:
      service: {namespace: tillerguard-system, name: tillerguard, path: /validate}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [tillerguard-system]}
        - {key: tillerguard.dev/mode, operator: NotIn, values: ["off"]}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers, replicationcontrollers]}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1, v1beta1], resources: [jobs, cronjobs]}
    matchConditions:
      - name: may-hold-a-tiller
        # The first line leaves out what the other two entries see.
        expression: |-
          !(request.operation == 'CREATE' && has(object.metadata.labels) && has(object.metadata.labels.app) && has(object.metadata.labels.name)
            && object.metadata.labels.app == 'helm' && object.metadata.labels.name == 'tiller')
          && has(object.spec)
          && [has(object.spec.jobTemplate) ? object.spec.jobTemplate : object].exists(owner, has(owner.spec)
          && [has(owner.spec.template) ? owner.spec.template : owner].exists(pod,
          (has(pod.metadata) && has(pod.metadata.labels) && 'name' in pod.metadata.labels && pod.metadata.labels['name'] == 'tiller')
          || has(pod.spec) && ['containers', 'initContainers', 'ephemeralContainers'].exists(list,
            list in pod.spec && pod.spec[list] != null && pod.spec[list].exists(c,
              (has(c.name) && c.name == 'tiller')
              || (has(c.image) && c.image.contains('tiller'))
              || (has(c.command) && c.command.exists(word, word.contains('tiller')))
              || (has(c.args) && c.args.exists(word, word.contains('tiller')))
              || (has(c.env) && c.env.exists(e, has(e.value) && e.value.contains('tiller')))))))
  # As the first entry, for the namespaces where nothing may be refused.
  - name: helm-labels-warn.tillerguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1, v1beta1]
    clientConfig:
      service: {namespace: tillerguard-system, name: tillerguard, path: /validate}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [tillerguard-system]}
        - {key: tillerguard.dev/mode, operator: In, values: [warn]}
    objectSelector:
      matchLabels: {app: helm, name: tiller}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, replicationcontrollers]}
      - {operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1, v1beta1], resources: [jobs, cronjobs]}
