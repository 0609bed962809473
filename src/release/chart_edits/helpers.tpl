{{- /*
What this chart needs to go on from where Tiller left it. Each definition reads the key "tillerguard" of the values
file, and takes what it finds there as data, never as a template.
*/ -}}

{{- define "tillerguard.check" }}
  {{- if not .Values.tillerguard }}
    {{- fail "give this chart the values.yaml that lies beside its folder: without it, an upgrade would lose the release's passwords and settings" }}
  {{- end }}
{{- end }}

{{- /* One entry of tillerguard.values. Takes the root and the entry's name. */ -}}
{{- define "tillerguard.value" }}
  {{- $root := index . 0 }}
  {{- include "tillerguard.check" $root }}
  {{- $value := index $root.Values.tillerguard.values (index . 1) }}
  {{- if kindIs "invalid" $value }}
    {{- fail (print "the values file lacks tillerguard.values." (index . 1)) }}
  {{- else if kindIs "string" $value }}
    {{- $value }}
  {{- else }}
    {{- toJson $value }}
  {{- end }}
{{- end }}

{{- /* A word that changes when a value does. Takes the root. */ -}}
{{- define "tillerguard.stamp" }}
  {{- include "tillerguard.leaves" .Values | sha256sum | trunc 9 | print "v" }}
{{- end }}

{{- /* Helm 3 and 4 differ on empty values, so those are left out. */ -}}
{{- define "tillerguard.leaves" }}
  {{- range $key, $value := . }}
    {{- if eq $key "tillerguard" }}
    {{- else if kindIs "map" $value }}
      {{- with include "tillerguard.leaves" $value }}{{ $key }}({{ . }}){{ end }}
    {{- else if $value }}
      {{- $key }}({{ toJson $value }})
    {{- end }}
  {{- end }}
{{- end }}

{{- /* The objects of a template that was replaced. Takes the root and the template's path. */ -}}
{{- define "tillerguard.objects" }}
  {{- $root := index . 0 }}
  {{- include "tillerguard.check" $root }}
  {{- range required (print "the values file lacks the objects of " (index . 1)) (index $root.Values.tillerguard.objects (index . 1)) }}
    {{- print "\n---\n" (toJson .) "\n" }}
  {{- end }}
{{- end }}

{{- /*
What a template renders, with its entries of tillerguard.kept applied. Takes the root and the template's path.
Another template that includes this one, for a checksum, gets it as it was rendered.
*/ -}}
{{- define "tillerguard.keep" }}
  {{- $root := index . 0 }}
  {{- $path := index . 1 }}
  {{- $text := include (print "tillerguard/" $path) $root }}
  {{- if not (hasSuffix (print "/" $path) $root.Template.Name) }}
    {{- $text }}
  {{- else }}
    {{- include "tillerguard.check" $root }}
    {{- $entries := index (default dict $root.Values.tillerguard.kept) $path }}
    {{- /* Helm takes this mark of an unset value out only at the very end, and cuts documents in this way. */}}
    {{- range $document := regexSplit "(?:^|\\s*\n)---\\s*" ($text | replace "<no value>" "" | trim) -1 }}
      {{- $content := fromYaml (print $document "\n") }}
      {{- $before := toJson $content }}
      {{- $objects := list }}
      {{- range $object := ternary $content.items (list $content) (hasKey $content "items") }}
        {{- if not (include "tillerguard.keepObject" (list $root $object $entries)) }}
          {{- $objects = append $objects $object }}
        {{- end }}
      {{- end }}
      {{- if hasKey $content "items" }}
        {{- $content = dict "apiVersion" "v1" "kind" "List" "items" $objects }}
      {{- end }}
      {{- if $objects }}
        {{- /* The comment ends a text whose last line breaks count, to which Helm 4 would add one. */}}
        {{- print "\n---\n" (ternary $document (toYaml $content) (eq $before (toJson $content))) "\n#\n" }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Changes an object in place, and prints a word if it is to be left out. Takes the root, it and the entries. */ -}}
{{- define "tillerguard.keepObject" }}
  {{- $root := index . 0 }}
  {{- $object := index . 1 }}
  {{- $rendered := toJson $object }}
  {{- $metadata := default dict $object.metadata }}
  {{- $label := printf "%v %v" $object.kind (default "" $metadata.name) }}
  {{- with $metadata.namespace }}
    {{- $label = printf "%v %v/%v" $object.kind . (default "" $metadata.name) }}
  {{- end }}
  {{- range $entry := index . 2 }}
    {{- if eq $entry.object $label }}
      {{- range $field := $entry.fields }}
        {{- if or (not $field.whileObjectIs) (eq $rendered (toJson $field.whileObjectIs)) }}
          {{- include "tillerguard.keepField" (list $object $field) }}
        {{- end }}
      {{- end }}
      {{- if $entry.autoscaler }}
        {{- $namespace := default $root.Release.Namespace $metadata.namespace }}
        {{- if lookup "autoscaling/v1" "HorizontalPodAutoscaler" $namespace $entry.autoscaler }}
          {{- with lookup $object.apiVersion $object.kind $namespace $metadata.name }}
            {{- $_ := set $object.spec "replicas" .spec.replicas }}
          {{- end }}
        {{- end }}
      {{- end }}
      {{- if $entry.absent }}absent{{ end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /*
Gives the field at "path" the value "to", or takes it out if there is none. If "from" is given, it does so only while
the field has that value. In a list, a step of the path is an item's name or its position. Takes the object and the field.
*/ -}}
{{- define "tillerguard.keepField" }}
  {{- $parent := index . 0 }}
  {{- $field := index . 1 }}
  {{- range $step := initial $field.path }}
    {{- $next := "" }}
    {{- if kindIs "map" $parent }}
      {{- $next = index $parent (toString $step) }}
    {{- else if kindIs "slice" $parent }}
      {{- range $position, $item := $parent }}
        {{- if not (kindIs "string" $step) }}
          {{- if eq $position (int $step) }}{{ $next = $item }}{{ end }}
        {{- else if kindIs "map" $item }}
          {{- if eq (toString $item.name) $step }}{{ $next = $item }}{{ end }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- $parent = $next }}
  {{- end }}
  {{- if kindIs "map" $parent }}
    {{- $key := last $field.path }}
    {{- if or (not (hasKey $field "from")) (eq (toJson (index $parent $key)) (toJson $field.from)) }}
      {{- if hasKey $field "to" }}
        {{- $_ := set $parent $key (deepCopy $field.to) }}
      {{- else }}
        {{- $_ := unset $parent $key }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
