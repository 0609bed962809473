# What the objects of old.yaml must become on Kubernetes 1.32 and later, when none of them is live.
apiVersion: apps/v1
kind: Deployment
metadata: {name: extensions, labels: {app: a}}
spec:
  selector: {matchLabels: {app: a}}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}
  revisionHistoryLimit: 2147483647
  progressDeadlineSeconds: 2147483647
  template:
    metadata: {labels: {app: a}}
    spec:
      containers: [{name: app, image: app, env: [{name: DEBUG, value: "no"}]}]
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 256, optional: true}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: recreate, labels: {own: label}}
spec:
  selector: {matchLabels: {app: b}}
  strategy: {type: Recreate}
  revisionHistoryLimit: 0
  progressDeadlineSeconds: 2147483647
  template: {metadata: {labels: {app: b}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: v1beta1, labels: {app: c}}
spec:
  selector: {matchLabels: {app: c}}
  revisionHistoryLimit: 2
  template: {metadata: {labels: {app: c}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: v1beta2}
spec:
  selector: {matchLabels: {app: d}}
  template: {metadata: {labels: {app: d, tier: web}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: extensions, labels: {app: e}}
spec:
  selector: {matchLabels: {app: e}}
  updateStrategy: {type: OnDelete}
  template: {metadata: {labels: {app: e}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: v1beta2}
spec:
  selector: {matchLabels: {app: f}}
  template: {metadata: {labels: {app: f}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: v1beta1, labels: {app: g}}
spec:
  serviceName: db
  selector: {matchLabels: {app: g}}
  updateStrategy: {type: OnDelete}
  template: {metadata: {labels: {app: g}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: v1beta2}
spec:
  serviceName: db
  selector: {matchLabels: {app: h}}
  template: {metadata: {labels: {app: h}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: extensions, labels: {app: i}}
spec:
  selector: {matchLabels: {app: i}}
  template: {metadata: {labels: {app: i}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: extensions}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: ReplicaSet, name: absent}
  maxReplicas: 2
  targetCPUUtilizationPercentage: 60
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: extensions}
spec: {podSelector: {}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: extensions}
spec:
  defaultBackend: {service: {name: web, port: {number: 80}}}
  rules:
    - host: a.example
    - http: {paths: [{pathType: ImplementationSpecific, backend: {service: {name: web, port: {name: http}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: networking}
spec:
  rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {resource: {kind: Bucket, name: files}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: converted}
spec: {controller: example.test/ingress}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bares.converted.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, converted from v1beta1"}
spec:
  group: converted.k8s.io
  scope: Namespaced
  names: {kind: Bare, plural: bares}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: loose.converted.test}
spec:
  group: converted.test
  scope: Cluster
  names: {kind: Loose, plural: loose}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: [{name: Size, type: string, jsonPath: .spec.size}]
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            metadata: {type: object, properties: {name: {type: string, maxLength: 9}}}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              oneOf: [{required: [size]}, {required: [list]}]
              properties:
                size: {x-kubernetes-int-or-string: true}
                list: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
                map: {type: object, additionalProperties: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pruned.converted.test}
spec:
  group: converted.test
  scope: Namespaced
  names: {kind: Pruned, plural: pruned}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  conversion:
    strategy: Webhook
    webhook: {clientConfig: {service: {namespace: default, name: absent}}, conversionReviewVersions: [v1beta1]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: converted}
webhooks:
  - name: a.converted.test
    clientConfig: {service: {namespace: default, name: absent}}
    failurePolicy: Ignore
    matchPolicy: Exact
    timeoutSeconds: 30
    admissionReviewVersions: [v1beta1]
    sideEffects: NoneOnDryRun
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: converted}
webhooks:
  - name: a.converted.test
    clientConfig: {service: {namespace: default, name: absent}}
    failurePolicy: Fail
    matchPolicy: Exact
    timeoutSeconds: 30
    admissionReviewVersions: [v1beta1]
    sideEffects: None
  - name: 2.a.converted.test
    clientConfig: {service: {namespace: default, name: absent}}
    failurePolicy: Fail
    matchPolicy: Exact
    timeoutSeconds: 30
    admissionReviewVersions: [v1beta1]
    sideEffects: None
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: converted}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: converted}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: converted}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: converted}
subjects: [{kind: ServiceAccount, name: default}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: converted}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: converted}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.converted.test}
spec: {group: local.converted.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: converted}
value: 1
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: converted}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: converted}
provisioner: example.test/disk
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: converted}
spec: {attachRequired: false}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: converted}
spec:
  schedule: "0 0 1 1 *"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: no-pod}
spec: {minAvailable: 1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: some-pods}
spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: v2beta1}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: extensions}
  maxReplicas: 2
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}
    - {type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}
    - type: Pods
      pods: {metric: {name: rate, selector: {matchLabels: {a: b}}}, target: {type: AverageValue, averageValue: 1k}}
    - type: Object
      object: {describedObject: {kind: Service, name: web}, metric: {name: hits}, target: {type: Value, value: 2k}}
    - type: Object
      object:
        describedObject: {kind: Service, name: web}
        metric: {name: hits}
        target: {type: AverageValue, value: 2k, averageValue: 1k}
    - type: External
      external: {metric: {name: queue, selector: {matchLabels: {a: b}}}, target: {type: Value, value: 3k}}
---
apiVersion: autoscaling/v2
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
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: v1beta1}
  maxReplicas: 2
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: converted}
handler: runc
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: converted}
spec: {priorityLevelConfiguration: {name: converted-v1beta1}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: converted-v1beta1}
spec: {type: Limited, limited: {nominalConcurrencyShares: 5, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: converted-v1beta3}
spec: {type: Limited, limited: {nominalConcurrencyShares: 30, limitResponse: {type: Reject}}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: converted}
addressType: IPv4
endpoints:
  - addresses: [192.0.2.1]
    nodeName: node-1
    zone: north
    deprecatedTopology: {rack: r1}
  - {addresses: [192.0.2.2], nodeName: node-2}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: converted}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [none.test], apiVersions: [v1], operations: [CREATE], resources: [none]}]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: converted}
spec: {policyName: converted, validationActions: [Deny]}
