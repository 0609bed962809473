use serde_json::json;

use super::access::ExistingAccess;
use super::moving::Move;
use super::*;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::kinds;
use crate::release::helm2::Status;
use crate::release::record::Medium;
use crate::steps::workload::Stop;
use crate::testing::{TEAM, record, release, tiller_deployment};

/// A plain Tiller with one release.
fn snapshot(status: Status) -> SetupSnapshot {
    let tiller = TillerWorkload { kind: kinds::DEPLOYMENT, object: tiller_deployment(), pods: Vec::new() };
    let mut snapshot =
        SetupSnapshot { namespace: TEAM.into(), store: TEAM.into(), tillers: vec![tiller], ..SetupSnapshot::default() };
    snapshot.records.namespace = TEAM.into();
    snapshot.records.add_record(&record(Medium::ConfigMap, &release("shop", 1, status, "")));
    snapshot
}

fn plan(snapshot: &SetupSnapshot) -> Result<Plan> {
    let existing = ExistingAccess::none();
    forward::plan(
        &Options { namespace: TEAM.into(), prune: true, ..Options::default() },
        snapshot,
        &existing,
        GateChange::default(),
    )
    .map(|(plan, _)| plan)
}

fn refusal(snapshot: &SetupSnapshot) -> String {
    plan(snapshot).err().unwrap().to_string()
}

#[test]
fn rights_come_first_and_records_move_only_while_tiller_is_stopped() {
    let plan = plan(&snapshot(Status::Deployed)).unwrap();
    let lines = plan.lines();
    let mut verbs: Vec<&str> = lines.iter().map(|line| line.split(' ').next().unwrap()).collect();
    verbs.dedup();
    assert_eq!(verbs, ["create", "label", "stop", "copy", "start", "leave", "delete"]);
    assert_eq!(plan.steps_of::<Move>()[0].stopped.len(), 1);
    assert!(plan.steps_of::<Stop>()[0].may_resume);
}

#[test]
fn a_tiller_that_already_reads_secrets_is_not_resumed_in_mid_move() {
    let mut snapshot = snapshot(Status::Deployed);
    snapshot.tillers[0].object["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["--storage=secret"]);
    assert!(!plan(&snapshot).unwrap().steps_of::<Stop>()[0].may_resume);
}

#[test]
fn a_pending_release_stops_the_plan() {
    assert!(refusal(&snapshot(Status::PendingInstall)).contains("shop.v1, which is PENDING"));
}

#[test]
fn the_quota_must_hold_the_records_and_tillers_certificates() {
    let mut snapshot = snapshot(Status::Deployed);
    let quota = |used: &str| json!({"metadata": {"namespace": TEAM}, "spec": {"hard": {"count/secrets": "1k"}}, "status": {"used": {"count/secrets": used}}});
    snapshot.quotas.objects = vec![quota("998")];
    assert!(plan(&snapshot).is_ok());
    snapshot.quotas.objects = vec![quota("999")];
    assert!(refusal(&snapshot).contains("allows 1000 Secrets, and this needs 1001"));
}
