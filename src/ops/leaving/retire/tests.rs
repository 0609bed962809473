use serde_json::json;

use super::decide::{obstacles, plan};
use super::estate::Whereabouts;
use super::*;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::kinds;
use crate::ops::records::Summary;
use crate::ops::testing::{TEAM, record, release, tiller_deployment};
use crate::policy::Mode;
use crate::release::helm2::Status;
use crate::release::record::Medium;

fn retirement(abandoned: &[&str]) -> Retirement {
    let abandoned = abandoned.iter().map(ToString::to_string).collect();
    Retirement { namespace: TEAM.into(), backup: "backup".into(), abandoned, timeout: Duration::ZERO }
}

fn summary(manifest: &str) -> Summary {
    Summary::of(&record(Medium::ConfigMap, &release("shop", 1, Status::Deployed, manifest)))
}

fn estate() -> Estate {
    Estate {
        object: json!({"metadata": {"name": TEAM}}),
        tillers: vec![TillerWorkload { kind: kinds::DEPLOYMENT, object: tiller_deployment(), pods: Vec::new() }],
        store: TEAM.into(),
        records: vec![summary("")],
        default_mode: Some(Ok(Mode::Enforce)),
        ..Estate::default()
    }
}

fn refusal(estate: Estate) -> String {
    plan(&retirement(&[]), estate).err().unwrap().to_string()
}

#[test]
fn a_release_that_has_not_left_stands_in_the_way_unless_it_is_abandoned() {
    for (whereabouts, expected) in [
        (Whereabouts::Left, [0, 0]),
        (Whereabouts::WithTiller, [1, 0]),
        (Whereabouts::Diverged, [1, 0]),
        (Whereabouts::ChangingHands, [1, 0]),
    ] {
        let estate = Estate { releases: vec![("shop".into(), whereabouts)], ..estate() };
        assert_eq!(
            [&[][..], &["shop"]].map(|names| obstacles(&retirement(names), &estate).len()),
            expected,
            "{whereabouts:?}"
        );
    }
}

#[test]
fn nothing_is_deleted_before_the_backup_has_been_read_back() {
    let plan = plan(&retirement(&[]), estate()).unwrap();
    let lines = plan.lines();
    let verbs: Vec<&str> = lines.iter().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(verbs, ["label", "stop", "check", "delete", "delete"]);
    assert_eq!(plan.warnings, [""; 0]);
}

#[test]
fn an_existing_backup_must_hold_every_record_as_it_is() {
    assert!(plan(&retirement(&[]), Estate { backed_up: Some(vec![summary("")]), ..estate() }).is_ok());
    assert!(refusal(Estate { backed_up: Some(vec![summary("older")]), ..estate() }).contains("never overwritten"));
}

#[test]
fn a_workload_with_other_containers_or_other_storage_is_left_alone() {
    let with = |containers| {
        let mut estate = estate();
        estate.tillers[0].object["spec"]["template"]["spec"]["containers"] = containers;
        refusal(estate)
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
        assert!(plan(&retirement(&[]), Estate { default_mode, ..estate() }).unwrap().warnings[0].contains(warning));
    }
}
