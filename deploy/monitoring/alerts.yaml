# Prometheus rules. They expect both ports of each pod to be scraped over HTTPS as job="tillerguard".
groups:
  - name: tillerguard
    rules:
      - alert: TillerguardDown
        expr: absent(up{job="tillerguard"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No new Tiller with Helm's labels can start, and nobody can log in."}
      - alert: TillerguardWatchFailing
        expr: increase(tillerguard_watch_errors_total[5m]) > 3 or tillerguard_watch_synced == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.watch }} watch keeps failing, so decisions may be out of date."}
      - alert: TillerguardSignerFailing
        expr: max(tillerguard_failing_namespaces) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Some Tiller gets no renewal or revocation. Look for CertificatesUnavailable Events."}
      - alert: TillerguardCertificateEnding
        expr: min by (certificate, in_namespace) (tillerguard_certificate_expiry_seconds) < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.certificate }} certificate in {{ $labels.in_namespace }} was not renewed."}
      - alert: TillerguardSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(tillerguard_admission_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Admission calls are nearing their 5 s timeout."}
      - alert: TillerguardNamespaceUnguarded
        expr: sum(max by (mode) (tillerguard_namespaces{mode=~"warn|off"})) > 0
        for: 1h
        labels: {severity: info}
        annotations: {summary: "Some namespace is in warn or off mode. tillerguard audit names it."}
