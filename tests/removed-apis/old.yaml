# One object for each removed API, as an old chart renders it. new.yaml holds the same objects, converted.
apiVersion: extensions/v1beta1
kind: Deployment
metadata: {name: extensions}
spec:
  rollbackTo: {revision: 1}
  template:
    metadata: {labels: {app: a}}
    spec:
      containers: [{name: app, image: app, env: [{name: DEBUG, value: "no"}]}]
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0400, optional: yes}}]
---
kind: "Deployment"
metadata: {name: recreate, labels: {own: label}}
apiVersion: 'extensions/v1beta1'
spec:
  strategy: {type: Recreate}
  revisionHistoryLimit: 0
  template: {metadata: {labels: {app: b}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1beta1
kind: Deployment
metadata: {name: v1beta1}
spec:
  template: {metadata: {labels: {app: c}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1beta2
kind: Deployment
metadata: {name: v1beta2}
spec:
  selector: {matchLabels: &labels {app: d}}
  template: {metadata: {labels: {<<: *labels, tier: web}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: extensions/v1beta1
    kind: DaemonSet
    metadata: {name: extensions}
    spec:
      templateGeneration: 1
      template: {metadata: {labels: {app: e}}, spec: {containers: [{name: app, image: app}]}}
  - apiVersion: apps/v1beta2
    kind: DaemonSet
    metadata: {name: v1beta2}
    spec:
      selector: {matchLabels: {app: f}}
      template: {metadata: {labels: {app: f}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1beta1
kind: StatefulSet
metadata: {name: v1beta1}
spec:
  serviceName: db
  template: {metadata: {labels: {app: g}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1beta2
kind: StatefulSet
metadata: {name: v1beta2}
spec:
  serviceName: db
  selector: {matchLabels: {app: h}}
  template: {metadata: {labels: {app: h}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: extensions/v1beta1
kind: ReplicaSet
metadata: {name: extensions}
spec:
  template: {metadata: {labels: {app: i}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: extensions/v1beta1
kind: HorizontalPodAutoscaler
metadata: {name: extensions}
spec:
  scaleRef: {kind: ReplicaSet, name: absent, subresource: scale}
  maxReplicas: 2
  cpuUtilization: {targetPercentage: 60}
---
apiVersion: extensions/v1beta1
kind: NetworkPolicy
metadata: {name: extensions}
spec: {podSelector: {}}
---
apiVersion: extensions/v1beta1
kind: PodSecurityPolicy
metadata: {name: converted-extensions}
spec: {seLinux: &any {rule: RunAsAny}, runAsUser: *any, supplementalGroups: *any, fsGroup: *any}
---
apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata: {name: converted-policy}
spec: {seLinux: &any {rule: RunAsAny}, runAsUser: *any, supplementalGroups: *any, fsGroup: *any}
---
apiVersion: extensions/v1beta1
kind: Ingress
metadata: {name: extensions}
spec:
  backend: {serviceName: web, servicePort: 80}
  rules:
    - host: a.example
    - http: {paths: [{backend: {serviceName: web, servicePort: http}}]}
---
apiVersion: networking.k8s.io/v1beta1
kind: Ingress
metadata: {name: networking}
spec:
  rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {resource: {kind: Bucket, name: files}}}]}}]
---
apiVersion: networking.k8s.io/v1beta1
kind: IngressClass
metadata: {name: converted}
spec: {controller: example.test/ingress}
---
apiVersion: apiextensions.k8s.io/v1beta1
kind: CustomResourceDefinition
metadata: {name: bares.converted.k8s.io}
spec: {group: converted.k8s.io, version: v1, names: {kind: Bare, plural: bares}}
---
apiVersion: apiextensions.k8s.io/v1beta1
kind: CustomResourceDefinition
metadata: {name: loose.converted.test}
spec:
  group: converted.test
  scope: Cluster
  names: {kind: Loose, plural: loose}
  version: v1
  versions: [{name: v1, served: true, storage: true}]
  subresources: {status: {}}
  additionalPrinterColumns: [{name: Size, type: string, JSONPath: .spec.size}]
  validation:
    openAPIV3Schema:
      properties:
        metadata: {description: Standard., properties: {name: {type: string, maxLength: 9}, uid: {type: string}}}
        spec:
          type: object
          oneOf: [{required: [size]}, {required: [list]}]
          anyOf: [{properties: {other: {type: string}}}]
          properties:
            size: {anyOf: [{type: string}, {type: integer}]}
            list: {type: array}
            map: {type: object, additionalProperties: {type: object}}
---
apiVersion: apiextensions.k8s.io/v1beta1
kind: CustomResourceDefinition
metadata: {name: pruned.converted.test}
spec:
  group: converted.test
  names: {kind: Pruned, plural: pruned}
  preserveUnknownFields: false
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  conversion: {strategy: Webhook, webhookClientConfig: {service: {namespace: default, name: absent}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingWebhookConfiguration
metadata: {name: converted}
webhooks:
  - {name: a.converted.test, clientConfig: {service: {namespace: default, name: absent}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: ValidatingWebhookConfiguration
metadata: {name: converted}
webhooks:
  - &webhook
    name: a.converted.test
    clientConfig: {service: {namespace: default, name: absent}}
    failurePolicy: Fail
    sideEffects: None
  - *webhook
---
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: Role
metadata: {name: converted}
---
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: ClusterRole
metadata: {name: converted}
---
apiVersion: rbac.authorization.k8s.io/v1alpha1
kind: RoleBinding
metadata: {name: converted}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: converted}
subjects: [{apiVersion: v1, kind: ServiceAccount, name: default}]
---
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: ClusterRoleBinding
metadata: {name: converted}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: converted}
---
apiVersion: apiregistration.k8s.io/v1beta1
kind: APIService
metadata: {name: v1.local.converted.test}
spec: {group: local.converted.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PriorityClass
metadata: {name: converted}
value: 1
---
apiVersion: coordination.k8s.io/v1beta1
kind: Lease
metadata: {name: converted}
---
apiVersion: storage.k8s.io/v1beta1
kind: StorageClass
metadata: {name: converted}
provisioner: example.test/disk
---
apiVersion: storage.k8s.io/v1beta1
kind: CSIDriver
metadata: {name: converted}
spec: {attachRequired: false}
---
apiVersion: batch/v1beta1
kind: CronJob
metadata: {name: converted}
spec:
  schedule: "0 0 1 1 *"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}
---
apiVersion: policy/v1beta1
kind: PodDisruptionBudget
metadata: {name: no-pod}
spec: {minAvailable: 1, selector: {}}
---
apiVersion: policy/v1beta1
kind: PodDisruptionBudget
metadata: {name: some-pods}
spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}
---
apiVersion: autoscaling/v2beta1
kind: HorizontalPodAutoscaler
metadata: {name: v2beta1}
spec:
  scaleTargetRef: {apiVersion: extensions/v1beta1, kind: Deployment, name: extensions}
  maxReplicas: 2
  metrics:
    - {type: Resource, resource: {name: cpu, targetAverageUtilization: 80}}
    - {type: Resource, resource: {name: memory, targetAverageValue: 1Gi}}
    - {type: Pods, pods: {metricName: rate, selector: {matchLabels: {a: b}}, targetAverageValue: 1k}}
    - {type: Object, object: {target: {kind: Service, name: web}, metricName: hits, targetValue: 2k}}
    - {type: Object, object: {target: {kind: Service, name: web}, metricName: hits, targetValue: 2k, averageValue: 1k}}
    - {type: External, external: {metricName: queue, metricSelector: {matchLabels: {a: b}}, targetValue: 3k}}
---
apiVersion: autoscaling/v2beta2
kind: HorizontalPodAutoscaler
metadata: {name: v2beta2}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: v1beta2}
  maxReplicas: 2
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}]
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: old-target}
spec:
  scaleTargetRef: {apiVersion: apps/v1beta1, kind: Deployment, name: v1beta1}
  maxReplicas: 2
---
apiVersion: node.k8s.io/v1beta1
kind: RuntimeClass
metadata: {name: converted}
handler: runc
---
apiVersion: flowcontrol.apiserver.k8s.io/v1beta2
kind: FlowSchema
metadata: {name: converted}
spec: {priorityLevelConfiguration: {name: converted-v1beta1}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1beta1
kind: PriorityLevelConfiguration
metadata: {name: converted-v1beta1}
spec: {type: Limited, limited: {assuredConcurrencyShares: 5, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1beta3
kind: PriorityLevelConfiguration
metadata: {name: converted-v1beta3}
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, limitResponse: {type: Reject}}}
---
apiVersion: discovery.k8s.io/v1beta1
kind: EndpointSlice
metadata: {name: converted}
addressType: IPv4
endpoints:
  - addresses: [192.0.2.1]
    topology: {kubernetes.io/hostname: node-1, topology.kubernetes.io/zone: north, rack: r1}
  - {addresses: [192.0.2.2], nodeName: node-2, topology: {kubernetes.io/hostname: node-2}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: ValidatingAdmissionPolicy
metadata: {name: converted}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [none.test], apiVersions: [v1], operations: [CREATE], resources: [none]}]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: converted}
spec: {policyName: converted, validationActions: [Deny]}
