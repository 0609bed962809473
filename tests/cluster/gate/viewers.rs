//! People who may only look.

use serde_json::json;

use super::pod::*;
use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_viewer_sees_no_value_and_changes_nothing() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-view");
    let (deployer, viewer) = (Person::logged_in("view-deployer", tiller.namespace), tiller.viewer("view-oncall"));
    viewer.run("login -n gate-view").ok().says("Already logged in").says("only look");
    deployer.helm_with("-values hunter2", "install shop").ok();
    deployer.helm_with("-values hunter2-fail", "install broken").exits(1).says("hunter2");

    for (words, shown) in
        [("list", "1.0.0"), ("history shop", "1.0.0"), ("status shop", "apps"), ("status broken", "full access")]
    {
        deployer.helm(words).says("hunter2");
        let output = viewer.helm(words).says(shown);
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    }
    viewer.helm("version").ok().says("v2.17.0");
    viewer.helm("status absent").exits(1).says("no such release");
    viewer.helm_with("-revision 1", "status shop").ok().says("apps");
    viewer.helm_with("-revision 2", "status shop").exits(1).says("no such revision");
    // Tiller would crash on a Secret named config.v1 that is no release record.
    viewer.helm_with("-revision 1", "status config").exits(1).says("no such release");
    assert_eq!(tiller.calls().last_chunk().unwrap(), &["GetHistory shop", "GetHistory config"]);
    let reached = tiller.calls().len();
    for person in [&viewer, &deployer] {
        person.helm_with("-max=-1", "list").exits(1).says("can crash Tiller");
    }
    for words in ["get shop", "install other", "upgrade shop", "rollback shop", "delete shop", "test shop"] {
        viewer.helm(words).exits(1).says("you may only run helm list, status and history");
    }
    viewer.helm_with("-dry-run", "upgrade shop").exits(1).says("you may only");
    assert_eq!(tiller.calls().len(), reached);
    let refused =
        tiller.history("shop").into_iter().filter(|call| call["user"] == "view-oncall" && call["outcome"] == "refused");
    assert_eq!(
        refused.map(|call| call["action"].clone()).collect::<Vec<_>>(),
        ["upgrade", "rollback", "delete", "test"]
    );
    viewer.run("history -n gate-view").exits(2).says("forbidden");

    let subjects = tiller.run("access -o json").ok().json()["subjects"].take();
    let access = |name: &str| {
        subjects.as_array().unwrap().iter().find(|subject| subject["name"] == name).unwrap()["access"].clone()
    };
    assert_eq!([access("view-deployer"), access("view-oncall")], ["full", "view"]);

    // Each grant replaces the other, and neither old certificate gives more than its holder has now.
    tiller.run("grant --view --user view-deployer").ok().says("deleted RoleBinding");
    tiller.run("grant --user view-oncall").ok().says("deleted RoleBinding");
    eventually("the deployer only looks", || deployer.helm("get shop").stderr.contains("you may only"));
    assert!(
        !deployer.helm("list").ok().stdout.contains("hunter2") && !viewer.helm("list").ok().stdout.contains("hunter2")
    );
    eventually("a login gives full access", || {
        viewer.run("login -n gate-view").code == 0 && viewer.helm("get shop").code == 0
    });
    tiller.run("revoke --user view-deployer").ok().says("deleted RoleBinding gate-view/tillerguard-view-");
    deployer.helm("list").exits(1).says("revoked");
}

#[test]
#[ignore = "needs a cluster"]
fn a_viewers_certificate_opens_no_tiller_by_itself_and_an_admin_can_hand_it_out() {
    let _guard = Guard::start();
    let namespace = with_tiller("gate-useless");
    let [admin, viewer] = ["useless-admin", "useless-viewer"].map(|name| Person::new(name, ""));
    kubectl("-n gate-useless create rolebinding admin --clusterrole admin --user useless-admin").run().ok();
    eventually("the admin may hand it on", || {
        admin.run("grant -n gate-useless --view --user useless-viewer").code == 0
    });
    admin
        .run("grant -n gate-useless --view --user useless-viewer")
        .ok()
        .says("tillerguard setup -n gate-useless --gate");
    assert!(may_ask_the_signer("useless-admin", namespace));
    tillerguard("grant -n kube-system --view --user useless-viewer").run().exits(2).says("amounts to cluster-admin");
    eventually("the grant works", || viewer.run("login -n gate-useless").code == 0);
    let mut request = certificate_request().1;
    kubectl(&format!("-n gate-useless create -f - --kubeconfig {}", viewer.kubeconfig))
        .feed(request.to_string())
        .exits(1)
        .says("forbidden");
    let path = "/apis/tillerguard.dev/v1/namespaces/gate-useless/viewercertificates";
    let mut as_viewer = kubectl(&format!("create --raw {path} -f - --kubeconfig {}", viewer.kubeconfig));
    as_viewer.feed(request.to_string()).exits(1).says("kind must be ViewerCertificate");
    request["kind"] = json!("ViewerCertificate");
    assert_eq!(as_viewer.feed(request.to_string()).ok().json()["status"]["viewOnly"], true);
    let stored = list(&crate::certificates::stored("certificate", namespace));
    let record: serde_json::Value = serde_json::from_str(stored[0]["data"]["record.json"].as_str().unwrap()).unwrap();
    assert_eq!([&record["format"], &record["door"]], [&json!(1), &json!("api")]);

    // A Tiller with no gate, which trusts the CA and, as an older signer might have it, the certificate itself.
    let folder = tempfile::tempdir().unwrap();
    sync_secret(namespace, folder.path());
    std::fs::write(folder.path().join("ca.crt"), tiller_file(namespace, "ca.crt") + &viewer.file("cert.pem")).unwrap();
    let mut ungated = stand_in("tiller", &format!("--listen={GATE} --probe=false --tls-verify"));
    let _ungated =
        Process(ungated.env("TILLER_TLS_CERTS", folder.path()).stderr(std::process::Stdio::null()).spawn().unwrap());
    admin.run("login -n gate-useless").ok();
    eventually("it serves", || admin.helm("list").code == 0);
    viewer.helm_with("-tls12", "list").exits(1).says("bad certificate");

    tillerguard("revoke -n gate-useless --user useless-admin --no-wait").run().ok();
    eventually("the CA is retired", || !admin.is_trusted_in(namespace));
    assert!(!tiller_file(namespace, "ca.crt").contains(&viewer.file("cert.pem")));
    viewer.run("logout -n gate-useless").ok().says("Logged out");
}
