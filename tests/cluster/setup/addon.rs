//! A Tiller that the cluster's addon manager would put back.

use super::{setup, tiller};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::running::follow;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn no_record_moves_until_the_addon_is_switched_off() {
    uninstall();
    let (proxy, folder) = (Proxy::start(), tempfile::tempdir().unwrap());
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, "addon", "warn", 1, &[record("shop", 1, "DEPLOYED", "default", "")]);
    kubectl("-n addon label deployment tiller-deploy addonmanager.kubernetes.io/mode=Reconcile").run().ok();
    let (place, is_reported) = ("/etc/kubernetes/addons", || audited("addon").contains(&"managed-by-addon".to_owned()));
    assert!(is_reported());
    let status = tillerguard("status -n addon -o json").run().json();
    assert_eq!(status["clusters"][0]["tillers"][0]["next"], "tillerguard audit -n addon");

    let before = tiller("addon")["spec"].take();
    setup("addon-new", "--from addon").exits(2).says(place);
    let refusal = setup("addon", "").exits(2).says(place);
    assert!(records(&proxy, "addon", "secrets").is_empty() && !exists("namespace addon-new"));
    assert_eq!(tiller("addon")["spec"], before);
    let retire = "retire -n addon --backup all --abandon shop --dry-run";
    tillerguard(retire).current_dir(&folder).run().ok().says(place);

    follow(&refusal, "If Tiller stays: ");
    setup("addon", "").ok();
    assert!(!is_reported() && records(&proxy, "addon", "secrets").len() == 1);
}
