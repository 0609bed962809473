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
    old_install(&proxy, "saved", "warn", 1, &corpus_records());
    setup("saved", "").ok();
    kubectl("-n saved delete secrets -l NAME=broken").run().ok();
    let truth = records(&proxy, "saved", "secrets");

    releases("export -n saved --file all").ok();
    releases("export -n saved --file all").exits(2).says("exists");
    releases("export -n saved --file nowhere/all").exits(2).says("choose a folder");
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
