//! `releases export` and `releases import`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::setup::setup;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_backup_restores_every_byte_into_the_storage_that_tiller_reads() {
    uninstall();
    let (proxy, folder) = (Proxy::start(), tempfile::tempdir().unwrap());
    let _kubelet = Kubelet::start(&proxy);
    let releases = |words: &str| tillerguard(&format!("releases {words}")).current_dir(&folder).run();
    old_install(&proxy, "saved", "warn", 1, &old_records());
    setup("saved", "").ok();
    kubectl("-n saved delete secrets -l NAME=broken").run().ok();
    let truth = records(&proxy, "saved", "secrets");

    releases("export -n saved --file all").ok();
    releases("export -n saved --file all").exits(2).says("exists");
    releases("export -n saved --file all/nowhere").exits(2).says("choose a folder");
    assert_eq!(folder.path().join("all").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    old_install(&proxy, "restored", "warn", 1, &[]);
    let text = fs::read_to_string(folder.path().join("all")).unwrap();
    for (damaged, cause) in [
        (text[..text.len() / 2].to_owned(), "cut short"),
        (text[..text.trim_end().rfind('\n').unwrap()].to_owned(), "cut short"),
        (text.replacen("DEPLOYED", "DELETING", 1), "altered"),
        ("apiVersion: v1\n".to_owned(), "not a file from"),
    ] {
        fs::write(folder.path().join("damaged"), damaged).unwrap();
        releases("import -n restored --file damaged --yes").exits(2).says(cause);
    }
    releases("import -n restored --file all --dry-run").ok().says("this backup is of saved").says("as ConfigMaps");
    assert!(records(&proxy, "restored", "configmaps").is_empty());
    assert!(proxy.kill_after_write_of(
        "shop.v",
        2,
        &format!("releases import -n restored --yes --file {}/all", folder.path().display())
    ));
    releases("import -n restored --file all --yes").ok();
    assert_eq!(records(&proxy, "restored", "configmaps"), truth, "the purged release stays out of Tiller's sight");
    assert!(exists("-n restored secrets -l tillerguard.dev/set-aside,NAME=broken"));
    releases("import -n restored --file all").ok().says("Nothing to do");

    kubectl("-n saved delete secrets -l NAME=shop").run().ok();
    create("saved", &as_secret(record("shop", 1, "FAILED", "default", "other: content"))).ok();
    let before = records(&proxy, "saved", "secrets");
    releases("import -n saved --file all --yes").exits(2).says("other content under the name shop.v1");
    assert_eq!(records(&proxy, "saved", "secrets"), before);
    kubectl("-n saved delete secret shop.v1").run().ok();
    releases("import -n saved --file all --yes").ok();
    assert_eq!(records(&proxy, "saved", "secrets"), truth);
}

#[test]
#[ignore = "needs a cluster"]
fn the_lock_is_counted_among_the_rights_and_the_room_that_an_import_needs() {
    let (proxy, folder) = (Proxy::start(), tempfile::tempdir().unwrap());
    let releases = |words: &str| tillerguard(&format!("releases {words} --file all")).current_dir(&folder).run();
    old_install(&proxy, "tight-from", "warn", 0, &[record("shop", 1, "DEPLOYED", "default", "")]);
    releases("export -n tight-from").ok();
    old_install(&proxy, "tight", "warn", 0, &[]);

    kubectl("-n tight create role restorer --verb create,get,list,delete --resource configmaps,secrets").run().ok();
    for role in ["--role restorer", "--clusterrole view"] {
        kubectl(&format!("-n tight create rolebinding {} {role} --user restorer", &role[2..6])).run().ok();
    }
    let as_restorer = format!("import -n tight --dry-run --kubeconfig {}", new_user("restorer"));
    eventually("the missing right is named", || releases(&as_restorer).stderr.contains("to lock the release records"));

    let used = proxy.list(&path("tight", "configmaps")).len();
    kubectl(&format!("-n tight create quota objects --hard configmaps={}", used + 1)).run().ok();
    let is_counted = || {
        let quota = get("-n tight resourcequota objects");
        quota["status"]["used"]["configmaps"].is_string() && quota["status"]["hard"] == quota["spec"]["hard"]
    };
    eventually("the quota is counted", is_counted);
    crate::running::follow(&releases("import -n tight --yes").exits(2), "Run: ");
    eventually("the new quota is counted", is_counted);
    releases("import -n tight --yes").ok();
}
