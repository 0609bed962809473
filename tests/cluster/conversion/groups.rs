//! A server that has a kind both in `extensions` and in the group that it has moved to.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::stored::{Stored, StoredChart};
use super::{Helm, findings, install, live_state, migrate, rules};
use crate::lab::{kubectl, new_namespace};
use crate::support::{Run, eventually, program, tillerguard};

const OWN_HOME: &str = "OLD_GROUPS_HOME";
const OBJECTS: &str = "
apiVersion: WORKLOADS
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: POLICIES
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {}}
---
apiVersion: INGRESSES
kind: Ingress
metadata: {name: web}
spec: {backend: {serviceName: web, servicePort: 80}}
";

/// The API server as Kubernetes 1.15 had it, until this is dropped.
struct OldGroups;

impl OldGroups {
    fn serve() -> Self {
        let kinds = "extensions/v1beta1/deployments=true,extensions/v1beta1/networkpolicies=true";
        program("tests/lab/cluster", &format!("restart-api --runtime-config={kinds}")).run().ok();
        Self
    }
}

impl Drop for OldGroups {
    fn drop(&mut self) {
        program("tests/lab/cluster", "restart-api").run();
    }
}

/// kubectl and Helm remember a server's kinds in `HOME`, where other tests would find the old groups. So the test runs
/// again in a home of its own. Returns whether it has.
fn has_run_in_own_home() -> bool {
    if std::env::var_os(OWN_HOME).is_some() {
        return false;
    }
    let (home, test) = (tempfile::tempdir().unwrap(), std::thread::current());
    let tools = std::env::var_os("XDG_CACHE_HOME").map_or(std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--ignored", "--exact", test.name().unwrap()]).env("XDG_CACHE_HOME", tools);
    again.envs([("HOME", home.path()), (OWN_HOME, home.path())]).run().ok().says("1 passed");
    true
}

fn in_versions([workloads, policies, ingresses]: [&str; 3]) -> String {
    OBJECTS.replace("WORKLOADS", workloads).replace("POLICIES", policies).replace("INGRESSES", ingresses)
}

#[test]
#[ignore = "needs a cluster"]
fn the_advised_upgrade_deletes_nothing_that_changes_its_group_before_1_18() {
    if has_run_in_own_home() {
        return;
    }
    let _server = OldGroups::serve();
    let old = in_versions(["extensions/v1beta1"; 3]);
    let new = in_versions(["apps/v1", "networking.k8s.io/v1", "networking.k8s.io/v1beta1"]);
    for (name, manifest, template) in [("groups-forward", &old, &new), ("groups-back", &new, &old)] {
        let (helm, namespace) = (Helm::new(3), new_namespace(name));
        let chart = StoredChart { files: vec![("templates/all.yaml", template.as_bytes())], ..StoredChart::default() };
        install(&Stored { name: "shop", namespace, manifest, chart, ..Stored::default() });
        let uids = || live_state(namespace, &new).iter().map(|state| state[0].clone()).collect::<Vec<Value>>();
        let before = uids();
        assert_eq!(before.len(), 3);
        assert_eq!(rules(&findings(namespace)[0]), ["two-groups", "two-groups", "two-ingress-groups"]);
        tillerguard(&format!("rehearse -n {namespace} --helm {}", helm.path)).run().ok().says("no effect");

        migrate(namespace);
        let upgrade = helm.advised_upgrade(namespace, "shop");
        for words in [&upgrade, &format!("rollback shop 2 -n {namespace}"), &upgrade] {
            helm.command(words).run().ok();
            assert_eq!(uids(), before, "{words}");
        }

        // The manual's way to the chart's group.
        let annotate = |words: &str| kubectl(&format!("-n {namespace} annotate -f - {words}")).feed(&new).ok();
        annotate("helm.sh/resource-policy=keep");
        helm.command(&upgrade).run().ok();
        annotate("helm.sh/resource-policy-");
        helm.command(upgrade.split(" --post-renderer").next().unwrap()).run().ok();
        assert_eq!(uids(), before);
        helm.command(&format!("uninstall shop -n {namespace}")).run().ok();
        eventually("nothing is left", || uids().is_empty());
    }
}
