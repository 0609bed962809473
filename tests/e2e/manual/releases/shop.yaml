# What an old chart rendered, in an API that the server no longer serves.
apiVersion: extensions/v1beta1
kind: Deployment
metadata: {name: shop}
spec:
  template:
    metadata: {labels: {app: shop, heritage: Tiller}}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: shop, image: "localhost/busybox:lab", args: [sleep, "3600"]}]
