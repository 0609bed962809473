use serde_json::json;

use super::decide::{obstacles, plan};
use super::snapshot::RetiringRelease;
use super::*;
use crate::cluster::kinds;
use crate::policy::Mode;
use crate::release::helm2::Status;
use crate::release::record::Medium;
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::store::{ReleaseState, StoreSnapshot, Summary};
use crate::testing::{TEAM, record, release, tiller_deployment};

fn retirement(abandoned: &[&str]) -> Retirement {
    let abandoned = abandoned.iter().map(ToString::to_string).collect();
    Retirement { namespace: TEAM.into(), backup: "backup".into(), abandoned, timeout: Duration::ZERO }
}

fn summary(manifest: &str) -> Summary {
    Summary::of(&record(Medium::ConfigMap, &release("shop", 1, Status::Deployed, manifest)))
}

fn snapshot() -> RetireSnapshot {
    let mut records = StoreSnapshot::empty(TEAM);
    records.add_record(&record(Medium::ConfigMap, &release("shop", 1, Status::Deployed, "")));
    RetireSnapshot {
        object: json!({"metadata": {"name": TEAM}}),
        tillers: vec![TillerWorkload { kind: kinds::DEPLOYMENT, object: tiller_deployment(), pods: Vec::new() }],
        records,
        releases: vec![shop(ReleaseState::Migrated)],
        default_mode: Some(Ok(Mode::Enforce)),
        ..RetireSnapshot::default()
    }
}

fn shop(state: ReleaseState) -> RetiringRelease {
    let departure = if state == ReleaseState::Migrated { Departure::Migrated } else { Departure::Abandoned };
    RetiringRelease { state, tombstone: Tombstone { release: "shop".into(), namespace: TEAM.into(), departure } }
}

fn refusal(snapshot: RetireSnapshot) -> String {
    plan(&retirement(&[]), snapshot).err().unwrap().to_string()
}

#[test]
fn a_release_that_has_not_left_stands_in_the_way_unless_it_is_abandoned() {
    for (state, expected) in [
        (ReleaseState::Migrated, [0, 0]),
        (ReleaseState::Helm2, [1, 0]),
        (ReleaseState::Diverged, [1, 0]),
        (ReleaseState::Migrating, [1, 0]),
        (ReleaseState::Retiring, [1, 0]),
    ] {
        let snapshot = RetireSnapshot { releases: vec![shop(state)], ..snapshot() };
        assert_eq!(
            [&[][..], &["shop"]].map(|names| obstacles(&retirement(names), &snapshot).len()),
            expected,
            "{state:?}"
        );
    }
}

#[test]
fn nothing_is_deleted_before_the_backup_has_been_read_back() {
    let plan = plan(&retirement(&[]), snapshot()).unwrap();
    let lines = plan.lines();
    let verbs: Vec<&str> = lines.iter().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(verbs, ["label", "stop", "check", "leave", "delete", "delete"]);
    assert_eq!(plan.warnings, [""; 0]);
}

#[test]
fn an_existing_backup_must_hold_every_record_as_it_is() {
    assert!(plan(&retirement(&[]), RetireSnapshot { backed_up: Some(vec![summary("")]), ..snapshot() }).is_ok());
    assert!(
        refusal(RetireSnapshot { backed_up: Some(vec![summary("older")]), ..snapshot() }).contains("never overwritten")
    );
}

#[test]
fn a_workload_with_other_containers_or_other_storage_is_left_alone() {
    let with = |containers| {
        let mut snapshot = snapshot();
        snapshot.tillers[0].object["spec"]["template"]["spec"]["containers"] = containers;
        refusal(snapshot)
    };
    let image = crate::testing::IMAGE;
    assert!(
        with(json!([{"name": "tiller", "image": image}, {"name": "operator", "image": "a"}])).contains("(operator)")
    );
    assert!(with(json!([{"name": "tiller", "image": image, "args": ["--storage=sql"]}])).contains("SQL"));
}

#[test]
fn says_when_the_label_will_not_keep_a_tiller_out() {
    for (default_mode, warning) in
        [(None, "not installed"), (Some(Ok(Mode::Warn)), "in warn mode"), (Some(Err("403".into())), "unknown")]
    {
        assert!(
            plan(&retirement(&[]), RetireSnapshot { default_mode, ..snapshot() }).unwrap().warnings[0]
                .contains(warning)
        );
    }
}
