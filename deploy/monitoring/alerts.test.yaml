# For `promtool test rules`. All is well for an hour, and then everything goes wrong.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tillerguard"}', values: 1x60 0x180}
      - {series: 'tillerguard_watch_errors_total{watch="pods"}', values: 0x60 2+2x180}
      - {series: 'tillerguard_failing_namespaces', values: 0x60 1x180}
      - {series: 'tillerguard_certificate_expiry_seconds{certificate="tiller",in_namespace="team"}', values: 1296000x60 86400x180}
      - {series: 'tillerguard_admission_duration_seconds_bucket{le="0.4096"}', values: 0+10x60 600x180}
      - {series: 'tillerguard_admission_duration_seconds_bucket{le="6.5536"}', values: 0+10x240}
      - {series: 'tillerguard_admission_duration_seconds_bucket{le="+Inf"}', values: 0+10x240}
      - {series: 'tillerguard_namespaces{mode="off"}', values: 0x60 1x180}
    alert_rule_test:
      - {alertname: TillerguardDown, eval_time: 1h, exp_alerts: []}
      - alertname: TillerguardDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No new Tiller with Helm's labels can start, and nobody can log in."}
      - {alertname: TillerguardWatchFailing, eval_time: 1h, exp_alerts: []}
      - alertname: TillerguardWatchFailing
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, watch: pods}
            exp_annotations: {summary: "The pods watch keeps failing, so decisions may be out of date."}
      - {alertname: TillerguardSignerFailing, eval_time: 1h, exp_alerts: []}
      - alertname: TillerguardSignerFailing
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Some Tiller gets no renewal or revocation. Look for CertificatesUnavailable Events."}
      - {alertname: TillerguardCertificateEnding, eval_time: 1h, exp_alerts: []}
      - alertname: TillerguardCertificateEnding
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, certificate: tiller, in_namespace: team}
            exp_annotations: {summary: "The tiller certificate in team was not renewed."}
      - {alertname: TillerguardSlow, eval_time: 1h, exp_alerts: []}
      - alertname: TillerguardSlow
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Admission calls are nearing their 5 s timeout."}
      - {alertname: TillerguardNamespaceUnguarded, eval_time: 1h, exp_alerts: []}
      - alertname: TillerguardNamespaceUnguarded
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "Some namespace is in warn or off mode. tillerguard audit names it."}
