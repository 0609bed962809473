use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn counts_decisions_namespaces_and_certificates_and_logs_each_decision() {
    let Guard { webhook, signer } = Guard::start();
    let namespace = with_tiller("counted");
    let lax = || webhook.metric(&["tillerguard_namespaces", "\"off\""]);
    let before = lax();
    label(new_namespace("counted-off"), "mode=off");
    eventually("it is counted", || lax() == before + 1);

    try_out(namespace, &unlabelled(unsafe_pod())).exits(1).says("unsafe Tiller");
    assert!(webhook.metric(&["tillerguard_findings_total", "configmap-storage", "enforce", "reject"]) >= 2);
    assert!(webhook.metric(&["tillerguard_decisions_total", "validate", "false"]) >= 1);
    assert!(webhook.metric(&["tillerguard_admission_duration_seconds_count", "mutate"]) >= 1);
    assert_eq!(webhook.metric(&["tillerguard_watch_synced", "namespaces"]), 1);
    let lines: Vec<serde_json::Value> = webhook.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let refusals = lines.iter().filter(|line| line["object"] == "Pod counted/tiller" && line["door"] == "validate");
    assert_eq!(refusals.count(), 1);

    create(namespace, &certificate_request().1).ok();
    create(namespace, &client_certificate("junk")).exits(1).says("spec.request");
    assert_eq!([signer.metric(&["issued_total", "api"]), signer.metric(&["refused_total", "BadRequest"])], [1, 1]);
    let days = |certificate: &str, namespace: &str| {
        signer.metric(&["expiry_seconds", &format!("=\"{certificate}\""), &format!("\"{namespace}\"")]) / 86_400
    };
    assert_eq!(
        [days("tiller", namespace), days("ca", namespace), days("serving", SYSTEM)].map(|days| (days + 1) / 10),
        [9, 365, 9]
    );
    assert!(!signer.log().contains("PRIVATE KEY"));
}
