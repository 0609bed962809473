use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn our_own_pods_pass_the_restricted_level_with_the_webhook_down() {
    install();
    eventually("two pods", || list(&format!("-n {SYSTEM} pods")).len() == 2);
    if minor_version() >= 23 {
        assert_eq!(
            get(&format!("namespace {SYSTEM}"))["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
            "restricted"
        );
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_service_account_has_no_more_than_it_needs() {
    install();
    let may = |words: &str| can_i(&format!("{words} --as system:serviceaccount:{SYSTEM}:tillerguard"));
    assert!(may("get secret/tillerguard-tls -n default"));
    for words in [
        "get secret/other -n default",
        "list secrets -n default",
        "create secrets -n default",
        "delete secrets -n tillerguard-system",
        "create pods -n default",
        "create rolebindings -n default",
        "update validatingwebhookconfigurations/other",
    ] {
        assert!(!may(words), "{words}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn replicas_that_start_at_once_agree_on_one_certificate_and_heal_it() {
    install();
    let secret = format!("-n {SYSTEM} secret/tillerguard-webhook-tls");
    kubectl(&format!("delete --ignore-not-found {secret}")).run().ok();
    let replicas = [0, 1, 2].map(|index| Service::spawn("webhook", WEBHOOK_PORT + index, ""));
    let agreed = || replicas.iter().all(Service::is_ready);
    eventually("all are trusted", agreed);
    assert_eq!(
        replicas.iter().map(|replica| replica.log().matches("wrote the serving certificate").count()).sum::<usize>(),
        1
    );

    for damage in [
        format!("delete {secret}"),
        format!(r#"patch {secret} -p '{{"stringData": {{"tls.key": "junk"}}}}'"#),
        r#"patch validatingwebhookconfiguration tillerguard --type json -p '[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]'"#.into(),
    ] {
        kubectl(&damage).run().ok();
        eventually(&damage, || exists(&secret) && decode(&get(&secret)["data"]["tls.key"]) != "junk" && agreed());
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_warn_overlay_refuses_nothing_until_a_namespace_asks_from_1_28() {
    let overlay = render("deploy/overlays/warn");
    assert!(overlay.to_string().contains("--default-mode=warn"));
    let guard = Guard::start_with("--default-mode=warn", "");
    apply(&overlay);
    let namespace = new_namespace("warn-overlay");
    try_out(namespace, &unsafe_pod()).ok().says("Warning: default-service-account");
    drop(guard);
    eventually("nothing fails closed", || try_out(namespace, &unsafe_pod()).code == 0);
    kubectl(&format!("label namespace {namespace} tillerguard.dev/mode=enforce")).run().ok();
    eventually("enforce fails closed", || {
        try_out(namespace, &unsafe_pod()).stderr.contains("failed calling webhook \"helm-labels.")
    });
}

#[test]
#[ignore = "needs a cluster"]
fn without_the_apiservice_overlay_people_log_in_by_csr_from_1_19() {
    // An older server takes its own overlay with the component added, as the manual says.
    let (folder, overlay) = (tempfile::tempdir().unwrap(), kustomization());
    program("cp", "-r deploy").arg(folder.path()).run().ok();
    let file = folder.path().join(overlay).join("kustomization.yaml");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + "  - ../../components/no-apiservice\n").unwrap();
    let older = file.parent().unwrap().to_str().unwrap();
    let objects = render(if overlay == "deploy" { "deploy/overlays/no-apiservice" } else { older });

    let _guard = Guard::start();
    kubectl("delete apiservice v1.tillerguard.dev").run().ok();
    apply(&objects);
    assert!(!exists("apiservice v1.tillerguard.dev"));
    let (namespace, person) = (with_tiller("csr-only"), Person::new("csr-only", ""));
    try_out(namespace, &unsafe_pod()).exits(1).says("unsafe Tiller");
    tillerguard("grant -n csr-only --user csr-only --via csr").run().ok();
    eventually("the grant works", || person.run("login -n csr-only --via csr").code == 0);
    assert!(person.is_trusted_in(namespace));
}
