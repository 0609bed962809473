# The ordinary roles are enough for this.
apiVersion: v1
kind: ConfigMap
metadata: {name: blog}
data: {title: News}
