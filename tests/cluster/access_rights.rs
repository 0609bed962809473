//! `grant`, `revoke`, `ca rotate` and `ca import`, each run by a user who may read, and write only what its plan declares.

use serde_json::{Value, json};

use crate::certificates::stored;
use crate::lab::*;
use crate::support::*;

const READERS: &str = "declared-access-readers";
const RBAC: &str = "rbac.authorization.k8s.io";

fn rule(verb: &str, resource: &str) -> Value {
    let group = match resource {
        "roles" | "rolebindings" => RBAC,
        "deployments" => "apps",
        "clientcertificates" => "tillerguard.dev",
        _ => "",
    };
    json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]})
}

/// Gives a user one right, written as a refusal writes it, and waits until it holds. `named NAME` may follow.
pub fn allow(user: &str, right: &str) {
    let (right, name) = right.split_once(" named ").unwrap_or((right, ""));
    let [verb, resource, "in", namespace] = right.split(' ').collect::<Vec<_>>()[..] else { panic!("{right}") };
    let (mut rule, name) = (rule(verb, resource), Some(name).filter(|name| !name.is_empty() && verb != "create"));
    rule["resourceNames"] = name.into_iter().collect();
    let role = format!("{user}-{verb}-{}{}", resource.replace('/', "-"), name.unwrap_or_default());
    let metadata = json!({"name": role, "namespace": namespace});
    let version = format!("{RBAC}/v1");
    apply(&json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]},
        {"apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
         "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": metadata["name"]},
         "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}]},
    ]}));
    let resource = resource.replace('/', " --subresource ") + &name.map(|name| format!("/{name}")).unwrap_or_default();
    eventually("the right holds", || can_i(&format!("-n {namespace} {verb} {resource} --as {user}")));
}

/// A new user who may read everything.
pub fn new_reader(user: &str) -> Person {
    let reading = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]});
    apply(
        &json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": READERS}, "rules": [reading]}),
    );
    apply(&json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": READERS},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": READERS},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": READERS}],
    }));
    eventually("they may read", || {
        can_i(&format!("list secrets --as anyone --as-group system:authenticated --as-group {READERS}"))
    });
    Person::new(user, READERS)
}

/// Ends the rights of every `new_reader`, which other tests would find.
pub fn remove_readers() {
    kubectl(&format!("delete clusterrole,clusterrolebinding {READERS}")).run().ok();
}

/// The rights that the refusal of a command lists.
#[track_caller]
pub fn declared_rights(person: &Person, command: &str) -> Vec<String> {
    let refusal = person.run(command).exits(2).says("nothing was changed, because you may not ").stderr;
    let rights = refusal.split_once("because you may not ").unwrap().1.split_once(". Ask").unwrap().0;
    rights.split("; ").map(str::to_owned).collect()
}

#[track_caller]
fn with_declared_rights(user: &str, command: &str, expected: &[&str]) -> Person {
    let person = new_reader(user);
    assert_eq!(declared_rights(&person, command), expected, "{command}");
    for right in expected {
        allow(user, right);
    }
    person
}

#[test]
#[ignore = "needs a cluster"]
fn access_and_ca_commands_need_no_write_but_those_that_they_declare() {
    let _guard = Guard::start();
    let namespace = with_tiller("declared");

    let grant = "grant -n declared --user declared-first";
    let granter =
        with_declared_rights("granter", grant, &["create rolebindings in declared", "create roles in declared"]);
    // Kubernetes lets nobody hand on a right that they lack, and the dry run says which those are.
    granter.run(&format!("{grant} --dry-run")).exits(2).says("nothing was changed").says("not currently held");
    allow("granter", "create clientcertificates in declared");
    allow("granter", "create pods/portforward in declared");
    granter.run(grant).ok();
    let first = Person::new("declared-first", "");
    eventually("the grant works", || first.run("login -n declared").code == 0);
    let [second, third] = ["declared-second", "declared-third"].map(|name| Person::logged_in(name, namespace));

    let revoke = "revoke -n declared --user declared-first --now";
    let rights =
        ["delete clientcertificates in declared", "delete rolebindings in declared", "patch secrets in declared"];
    let revoked = with_declared_rights("revoker", revoke, &rights).run(revoke).ok();
    // This user may not ask about others' rights.
    assert!(!revoked.says("could not check whether declared-first can log in").stderr.contains("can still log in"));
    assert!(!first.is_trusted_in(namespace) && second.is_trusted_in(namespace));

    let serial = second.run("login -n declared -o json").ok().json()["serial"].take();
    kubectl("delete apiservice v1.tillerguard.dev").run().ok();
    eventually("the API is gone", || second.run("login -n declared").stderr.contains("--via csr"));
    let revoke = format!("revoke -n declared --serial {serial}");
    let rights = ["create configmaps in tillerguard-system", "update configmaps in tillerguard-system"];
    with_declared_rights("direct-revoker", &revoke, &rights).run(&revoke).ok();
    assert!(!second.is_trusted_in(namespace) && third.is_trusted_in(namespace));

    let backup = third.home.path().join("ca.json").display().to_string();
    tillerguard("ca export -n declared --file").arg(&backup).run().ok();
    let rights = [rights[0], "create secrets in tillerguard-system", rights[1], "update secrets in tillerguard-system"];
    let rotate = "ca rotate -n declared --revoke-all --yes";
    with_declared_rights("rotator", rotate, &rights).run(rotate).ok();
    assert!(!third.is_trusted_in(namespace));

    kubectl(&format!("delete {}", stored("certificate", namespace))).run().ok();
    let import = format!("ca import -n declared --backup {backup} --yes");
    with_declared_rights("importer", &import, &rights).run(&import).ok();
    assert_eq!(list(&stored("certificate", namespace)).len(), 3);
    remove_readers();
}
