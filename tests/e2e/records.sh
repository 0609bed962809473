# shellcheck shell=bash
# Helm 2 records for the scenarios, since the stand-in Tiller writes none.

field() { # field TAG: standard input as a protobuf field, of under 16 KiB
  local content length
  content=$(mktemp -p "$WORK")
  cat >"$content"
  length=$(wc -c <"$content")
  printf '%b' "$(printf '\\x%02x' $(($1 * 8 + 2)) $((length % 128 + 128)) $((length / 128)))"
  cat "$content"
}

deployed_record() { # deployed_record NAME NAMESPACE MANIFEST_FILE [TEMPLATE_FILE]: prints the ConfigMap of revision 1
  local record
  record=$({
    printf %s "$1" | field 1
    printf '\x08\x01' | field 1 | field 2
    {
      { printf %s "$1" | field 1; printf 1.2.0 | field 4; } | field 1
      [ $# -lt 4 ] || { printf templates/all.yaml | field 1; field 2 <"$4"; } | field 2
    } | field 3
    field 5 <"$3"
    printf '\x38\x01'
    printf %s "$2" | field 8
  } | gzip | base64 -w0)
  kubectl create configmap "$1.v1" --from-literal release="$record" --dry-run=client -o json |
    jq --arg name "$1" '.metadata.labels = {OWNER: "TILLER", NAME: $name, STATUS: "DEPLOYED", VERSION: "1"}'
}

old_records() { # prints the ConfigMaps of three releases, each of one object in the namespace default
  local release
  for release in forum old.site wiki; do
    echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: $release}}" >"$WORK/$release.manifest"
    deployed_record $release default "$WORK/$release.manifest"
  done
}
