//! `access`, and what `audit` says of certificates and of Tiller's trust.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::*;

/// Those of one rule.
fn findings(namespace: &str, rule: &str) -> Vec<Value> {
    let report = tillerguard(&format!("audit -n {namespace} -o json")).run().json();
    assert_eq!(report["unknown"], json!([]));
    report["findings"].as_array().unwrap().iter().filter(|finding| finding["rule"] == rule).cloned().collect()
}

/// Runs the fix of a rule's one finding, and waits for the finding to go.
fn cure(namespace: &str, rule: &str, cause: &str) {
    let found = findings(namespace, rule);
    assert!(found.len() == 1 && found[0]["message"].as_str().unwrap().contains(cause), "{found:?}");
    let fix = found[0]["fix"].as_str().unwrap();
    let fix = fix
        .strip_prefix("tillerguard")
        .map_or(fix.into(), |rest| format!("{}{rest}", env!("CARGO_BIN_EXE_tillerguard")));
    program("sh", "-c").arg(fix).run().ok();
    eventually("the finding is gone", || findings(namespace, rule).is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn access_agrees_with_the_api_servers_own_reviews() {
    let _guard = Guard::start();
    let namespace = with_tiller("who");
    let rule = |groups: &str, resources: &str, verbs: &str| json!({"apiGroups": [groups], "resources": [resources], "verbs": [verbs]});
    let mut named = rule("tillerguard.dev", "clientcertificates", "create");
    named["resourceNames"] = json!(["one"]);
    for (name, rules) in [
        ("wildcard", json!([rule("tillerguard.dev", "*", "*")])),
        (
            "subresource",
            json!([
                rule("*", "clientcertificates", "create"),
                rule("", "pods", "list"),
                rule("", "*/portforward", "create")
            ]),
        ),
        ("reader", json!([rule("tillerguard.dev", "clientcertificates", "list")])),
        ("named", json!([named])),
    ] {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules});
        create(namespace, &role).ok();
        kubectl(&format!("-n who create rolebinding {name} --role {name} --user who-{name}")).run().ok();
    }
    for words in [
        "-n who create rolebinding admin --clusterrole admin --user who-admin --serviceaccount ci:admin",
        "-n who create rolebinding edit --clusterrole edit --user who-edit --serviceaccount robots:one",
        "-n who create rolebinding robots --role wildcard --group system:serviceaccounts:robots",
        "-n who create rolebinding dangling --role missing --user who-dangling",
        "-n default create rolebinding who --clusterrole admin --user who-elsewhere",
        "create clusterrolebinding who --clusterrole admin --user who-everywhere",
    ] {
        kubectl(words).run().ok();
    }
    tillerguard("grant -n who --group who-team --service-account ci/deployer").run().ok();
    let member = Person::new("who-member", "who-team");
    eventually("the group's right works", || member.run("login -n who").code == 0);

    let listed = tillerguard("access -n who -o json").run().ok().json()["subjects"].take();
    let rows = listed.as_array().unwrap();
    for row in rows {
        let user = if row["kind"] == "Group" { "somebody" } else { row["name"].as_str().unwrap() };
        let groups: Vec<String> =
            row["groups"].as_array().unwrap().iter().map(|group| format!("--as-group {group}")).collect();
        let may = |words: &str| can_i(&format!("-n who {words} --as {user} {}", groups.join(" ")));
        let reaches = may("create pods --subresource portforward");
        assert_eq!(
            json!([row["mayLogIn"], row["mayReachTiller"]]),
            json!([may("create clientcertificates"), reaches]),
            "{row}"
        );
    }
    let row = |name: &str| rows.iter().find(|row| row["name"] == name);
    let users = ["wildcard", "subresource", "reader", "named", "admin", "edit", "dangling", "elsewhere", "everywhere"];
    let accounts = ["ci:admin", "ci:deployer", "ci:other"].map(|name| format!("system:serviceaccount:{name}"));
    for user in users.map(|name| format!("who-{name}")).into_iter().chain(accounts) {
        let may_log_in = row(&user).is_some_and(|row| row["mayLogIn"] == true);
        assert_eq!(may_log_in, can_i(&format!("-n who create clientcertificates --as {user}")), "{user}");
    }
    assert!(row("system:serviceaccounts:robots").is_some() && row("system:masters").is_some());
    assert_eq!(
        row("who-everywhere").unwrap()["through"],
        json!([{"binding": "ClusterRoleBinding who", "role": "ClusterRole admin", "access": "full"}])
    );
    assert_eq!(
        row("who-edit").unwrap()["withoutLogin"],
        json!([{"how": "may exec into Tiller", "binding": "RoleBinding who/edit"}])
    );
    assert!(["who-reader", "who-elsewhere", "any pod"].iter().all(|name| row(name).is_none()));
    let own = row("who-member").unwrap();
    assert_eq!(json!([own["liveCertificates"], own["through"][0]["group"]]), json!([1, "who-team"]));

    let everywhere = tillerguard("access -A -o json").run().ok().json();
    assert!(rows.iter().all(|row| everywhere["subjects"].as_array().unwrap().contains(row)));
    tillerguard(&format!("access -n who --kubeconfig {}", new_user("who-admin")))
        .run()
        .exits(2)
        .says("would leave people out");
    kubectl("delete clusterrolebinding who").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn audit_finds_a_certificate_without_a_right_and_only_notes_an_open_port() {
    let _guard = Guard::start();
    let namespace = crate::audit::with_hardened_workload("lapsed");
    let person = Person::logged_in("moved-on", namespace);
    kubectl("-n lapsed create rolebinding tiller --clusterrole edit --serviceaccount lapsed:tiller").run().ok();
    label(namespace, "listen=network");
    tillerguard("audit -n lapsed").run().ok().says("listen-network");

    kubectl("-n lapsed delete rolebinding -l tillerguard.dev/grant").run().ok();
    eventually("the right is gone", || !can_i("-n lapsed create clientcertificates --as moved-on"));
    tillerguard("access -n lapsed").run().ok().says("moved-on").says("nothing");
    cure(namespace, "certificate-without-right", "moved-on");
    assert!(!person.is_trusted_in(namespace));
}

#[test]
#[ignore = "needs a cluster"]
fn audit_finds_a_revocation_that_an_immutable_secret_holds_up_from_1_19() {
    let _guard = Guard::start();
    let namespace = with_tiller("frozen");
    let person = Person::logged_in("still-in", namespace);
    kubectl(r#"-n frozen patch secret tillerguard-tls -p '{"immutable": true}'"#).run().ok();
    assert_eq!(findings(namespace, "tls-secret-immutable").len(), 1);
    tillerguard("revoke -n frozen --user still-in --timeout 1s").run().exits(2).says("is immutable");
    assert!(person.is_trusted_in(namespace));
    cure(namespace, "trust-out-of-date", "still-in");
    assert!(!person.is_trusted_in(namespace));
}

#[test]
#[ignore = "needs a cluster"]
fn audit_finds_a_secret_that_was_copied_or_that_a_quota_keeps_out() {
    let _guard = Guard::start();
    let data = get(&format!("-n {} secret tillerguard-tls", with_tiller("original")))["data"].take();
    let copy = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tillerguard-tls"}, "data": data});
    create(new_namespace("copied"), &copy).ok();
    create("copied", &workload("Deployment", &safe_pod())).ok();
    assert!(findings("copied", "ca-gone").is_empty());
    cure("copied", "tls-secret-copied", "from original");
    assert_ne!(tiller_file("copied", "ca.crt"), tiller_file("original", "ca.crt"));

    let namespace = new_namespace("no-room");
    kubectl("-n no-room create secret generic unneeded").run().ok();
    kubectl(&format!("-n no-room create quota few --hard secrets={}", list("-n no-room secrets").len())).run().ok();
    eventually("the quota is counted", || get("-n no-room quota few")["status"]["used"].is_object());
    create(namespace, &safe_pod()).ok();
    assert!(findings(namespace, "tls-secret-missing")[0]["message"].as_str().unwrap().contains("ResourceQuota few"));
    kubectl("-n no-room delete secret unneeded").run().ok();
    eventually("the signer writes it", || findings(namespace, "tls-secret-missing").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn access_names_who_needs_no_login_and_a_tiller_with_no_pod() {
    uninstall();
    let namespace = new_namespace("unguarded");
    create(namespace, &workload("StatefulSet", &safe_pod())).ok();
    eventually("its pod", || exists("-n unguarded pod/tiller-deploy-0"));
    for (user, pod) in [("by-name", "tiller-deploy-0"), ("by-other-name", "other-0")] {
        let rule = format!("--verb create --resource pods/portforward --resource-name {pod}");
        kubectl(&format!("-n unguarded create role {user} {rule}")).run().ok();
        kubectl(&format!("-n unguarded create rolebinding {user} --role {user} --user {user}")).run().ok();
    }
    let subject = |name: &str| {
        let all = tillerguard("access -A -o json").run().ok().json()["subjects"].take();
        all.as_array().unwrap().iter().find(|row| row["namespace"] == namespace && row["name"] == name).cloned()
    };
    assert!(subject("any pod").is_some() && subject("by-other-name").is_none());
    assert_eq!(subject("by-name").unwrap()["mayReachTiller"], true);
    let text = tillerguard("access -n unguarded").run().ok().says("is not hardened").says("without login").stdout;
    assert!(!text.contains("controller"), "{text}");

    kubectl("-n unguarded scale statefulset tiller-deploy --replicas 0").run().ok();
    eventually("no pod", || !exists("-n unguarded pods"));
    assert!(subject("any pod").is_some() && subject("by-name").is_some());
    let _guard = Guard::start();
    assert!(subject("any pod").is_none(), "the webhook will harden its next pod");
    tillerguard("access -A").run().ok().says("The Tiller of unguarded has no pod now");
}

#[test]
#[ignore = "needs a cluster"]
fn a_secret_that_holds_a_persons_login_is_named_before_and_when_they_are_revoked() {
    let _guard = Guard::start();
    let (namespace, operator) = (with_tiller("lent"), new_namespace("lent-operator"));
    let person = Person::logged_in("lender", namespace);
    kubectl(&format!("-n {operator} create rolebinding lender --clusterrole edit --user lender")).run().ok();
    eventually("the right", || can_i("-n lent-operator create secrets --as lender"));
    person.run("login -n lent --secret lent-operator/client").ok().says("examples/machine-login.yaml");
    Person::logged_in("unrelated", namespace);

    assert_eq!(findings(namespace, "personal-login")[0]["level"], "note");
    tillerguard("access -n lent").run().ok().says("one in Secret lent-operator/client");
    let revoke = |user: &str| tillerguard(&format!("revoke -n lent --user {user} --no-wait")).run().ok();
    assert!(!revoke("unrelated").stderr.contains("Secret"));
    revoke("lender").says("Secret lent-operator/client holds a certificate of lender").says("Cluster: ");
}
