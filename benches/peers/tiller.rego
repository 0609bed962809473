# The least that OPA must do to stand in for the webhook. It reads only one spelling of a flag, and makes no
# certificate. OPA answers `/` with `main`, and `/v0/data/system/validate` with `validate`.
package system

pod := input.request.object.spec

tillers[index] := container if {
	some index, container in pod.containers
	contains(container.image, "tiller")
}

problems contains "give Tiller a ServiceAccount of its own" if {
	tillers[_]
	not has_own_account
}

problems contains "keep Tiller's releases in Secrets" if {
	some container in tillers
	not keeps_secrets(container)
}

has_own_account if pod.serviceAccountName != "default"

keeps_secrets(container) if {
	some field in ["command", "args"]
	"--storage=secret" in container[field]
}

hardening(index, container) := [
	add("/spec/volumes/-", {"name": "tls", "secret": {"secretName": "tiller-tls"}}),
	add(sprintf("/spec/containers/%d/volumeMounts/-", [index]), {"name": "tls", "mountPath": "/tls"}),
	add(sprintf("/spec/containers/%d/args", [index]), array.concat(object.get(container, "args", []), [
		"--listen=127.0.0.1:44134", "--tls-verify",
		"--tls-ca-cert=/tls/ca.crt", "--tls-cert=/tls/tls.crt", "--tls-key=/tls/tls.key",
	])),
]

add(path, value) := {"op": "add", "path": path, "value": value}

operations := [operation | some index, container in tillers; some operation in hardening(index, container)]

default mutation := {}

mutation := {"patchType": "JSONPatch", "patch": base64.encode(json.marshal(operations))} if operations[0]

default decision := {"allowed": true}

decision := {"allowed": false, "status": {"code": 403, "message": concat(", and ", problems)}} if count(problems) > 0

reply(response) := {
	"kind": "AdmissionReview",
	"apiVersion": "admission.k8s.io/v1",
	"response": object.union({"uid": input.request.uid}, response),
}

main := reply(object.union({"allowed": true}, mutation))

validate := reply(decision)
