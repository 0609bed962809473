#!/bin/sh
# What `tillerguard login` does, with openssl and kubectl alone. Writes Helm's three files into a new folder.
set -eu
namespace=${1:?usage: client-certificate.sh NAMESPACE NEW_FOLDER}
folder=${2:?usage: client-certificate.sh NAMESPACE NEW_FOLDER}
umask 077
mkdir "$folder"

# The subject is ignored: the certificate names the Kubernetes user who sends the request.
openssl req -new -newkey rsa:2048 -nodes -subj /CN=helm -keyout "$folder/key.pem" -out "$folder/request.pem" 2>/dev/null

reply=$(
  kubectl create --namespace "$namespace" -o 'jsonpath={.status.certificate} {.status.ca}' -f - <<YAML
apiVersion: tillerguard.dev/v1
kind: ClientCertificate
metadata: {}
spec:
  request: $(openssl base64 -A <"$folder/request.pem")
  expirationSeconds: 86400
YAML
)
echo "${reply% *}" | openssl base64 -d -A >"$folder/cert.pem"
echo "${reply#* }" | openssl base64 -d -A >"$folder/ca.pem"
