use serde_json::json;

use super::*;
use crate::cluster::kinds;

fn workload() -> TillerWorkload {
    let object = json!({"metadata": {"namespace": "team", "name": "tiller-deploy"}});
    TillerWorkload { kind: kinds::DEPLOYMENT, object, pods: Vec::new() }
}

fn tiller<'a>(workload: &'a TillerWorkload, stage: Stage, risks: &'a [Risk]) -> AuditedTiller<'a> {
    let releases = Some(ReleaseCounts { helm2: 2, migrated: 1 });
    AuditedTiller {
        namespace: "team",
        workload: Some(workload),
        stage,
        is_guarded: true,
        risks: risks.iter().collect(),
        releases,
    }
}

#[test]
fn each_program_of_the_next_command_is_sent_to_the_right_cluster() {
    let workload = workload();
    let next = |stage, installed| next::command(&tiller(&workload, stage, &[]), Some(installed), " --context=a");
    assert_eq!(
        [next(Stage::Hardened, true), next(Stage::Open, false)],
        [
            "tillerguard rehearse -n team --context=a && tillerguard migrate -n team --context=a",
            "tillerguard manifests --image \"$image\" --default-mode warn --context=a | kubectl apply -f - --context=a",
        ]
    );
}

#[test]
fn a_fix_with_a_condition_or_odd_names_is_left_to_audit_and_unfinished_work_comes_first() {
    let (workload, audit) = (workload(), "tillerguard audit -n team");
    let risk = |rule, fix: &str| Risk::error(rule, "Namespace team", "", fix);
    for (risks, expected) in [
        (vec![risk("a", "once nothing depends on it: kubectl delete clusterrolebinding a")], audit),
        (vec![risk("a", "kubectl delete clusterrolebinding 'a | b'")], audit),
        (vec![risk("a", "tillerguard setup -n team && kubectl delete x")], "tillerguard setup -n team"),
        (
            vec![risk("a", "tillerguard setup -n team"), risk("unfinished", "tillerguard migrate")],
            "tillerguard migrate",
        ),
    ] {
        assert_eq!(next::command(&tiller(&workload, Stage::Hardened, &risks), Some(true), ""), expected);
    }
}

#[test]
fn the_lack_of_a_finding_passes_no_check_while_something_is_unknown() {
    let (workload, admin) = (workload(), [Risk::error("cluster-admin", "", "", "")]);
    let passed = |risks, is_complete| checks::passed(&tiller(&workload, Stage::Gated, risks), is_complete, true);
    let (clean, mut with_finding) = (passed(&[], true), passed(&admin, true));
    with_finding.insert(7, "Its rights do not amount to cluster-admin".into());
    assert_eq!(clean, with_finding);
    assert_eq!(passed(&[], false), clean[..2], "only what the pod itself shows");
}
