- id: tillerguard
  name: tillerguard check
  description: Refuses a manifest with a Tiller that the admission webhook would reject.
  entry: tillerguard check
  language: rust
  files: \.(ya?ml|json)$
