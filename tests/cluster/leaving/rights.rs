//! Each command that writes release records, run by a user who may read, and write only what its plan declares.

use super::*;
use crate::access_rights::{allow, declared_rights, new_reader, remove_readers};

#[test]
#[ignore = "needs a cluster"]
fn a_missing_right_in_one_namespace_costs_only_its_releases() {
    let scene = Scene::new("partly");
    scene.install("shop", &settings("shop"));
    scene.store(&record("blog", 1, "DEPLOYED", new_namespace("partly-closed"), ""));
    let person = new_reader("partly-admin");
    scene.kubectl("create rolebinding admin --clusterrole admin --user partly-admin");
    eventually("the right holds", || can_i("-n partly create secrets --as partly-admin"));
    let output = person.run("migrate -n partly --yes").exits(1).says("Migrated 1 of 2");
    output.says("refused: blog: nothing was changed, because you may not create secrets in partly-closed; delete");
    remove_readers();
}

#[test]
#[ignore = "needs a cluster"]
fn commands_on_records_need_no_write_but_those_that_they_declare() {
    uninstall();
    let scene = Scene::new("exact");
    scene.store(&record("blog", 1, "DEPLOYED", "exact", ""));
    scene.install("shop", &settings("shop"));
    // Kubernetes lets nobody hand on a right that they lack, so an administrator makes the accounts and roles.
    new_namespace("exact-new");
    for namespace in ["exact", "exact-new"] {
        let objects =
            tillerguard(&format!("setup -n {namespace} --resource-namespace exact --dry-run -o yaml")).run().ok();
        kubectl("apply -f -").feed(objects.stdout).ok();
    }
    label("exact", "mode=warn");

    let backup = scene.file("all");
    for (index, words) in [
        "setup -n exact --prune",
        "migrate -n exact",
        "migrate -n exact --undo blog",
        "setup -n exact-new --from exact",
        "setup -n exact-new --undo",
        "setup -n exact --undo",
        &format!("retire -n exact --backup {backup} --abandon blog"),
        &format!("releases import -n exact --file {backup}"),
    ]
    .into_iter()
    .enumerate()
    {
        let (name, words) = (format!("exact-{index}"), format!("{words} --yes"));
        let person = new_reader(&name);
        for right in declared_rights(&person, &words) {
            allow(&name, &right);
        }
        // The rights to the lock are asked for after the plan's own.
        for namespace in ["exact", "exact-new"] {
            if person
                .run(&words.replace("--yes", "--dry-run"))
                .stderr
                .contains(&format!("patch configmaps in {namespace},"))
            {
                for verb in ["create", "patch", "delete"] {
                    allow(&name, &format!("{verb} configmaps in {namespace} named tillerguard-lock"));
                }
            }
        }
        person.run(&words).ok();
    }
    assert_eq!(scene.states(), ["blog helm2", "shop migrated"]);
    remove_readers();
}
