use super::decide::{Transfer, transfers};
use super::*;
use crate::names::MOVED_LABEL;
use crate::release::helm2::Status;
use crate::release::record::Medium::{ConfigMap, Secret};
use crate::release::record::{DIGEST_ANNOTATION, Medium, ORIGINAL_ANNOTATION, ReleaseRecord};
use crate::store::{StorageInUse, StoreSnapshot};
use crate::testing::{TEAM, record, release};

fn live(medium: Medium, manifest: &str) -> ReleaseRecord {
    record(medium, &release("shop", 1, Status::Deployed, manifest))
}

fn moved(mut record: ReleaseRecord) -> ReleaseRecord {
    record.header.labels.insert(MOVED_LABEL.into(), "true".into());
    record.header.annotations.insert(DIGEST_ANNOTATION.into(), record.digest());
    record
}

fn copied(mut record: ReleaseRecord) -> ReleaseRecord {
    let original = live(record.header.medium.other(), "").header.uid;
    let digest = record.digest();
    record.header.annotations.extend([(ORIGINAL_ANNOTATION.into(), original), (DIGEST_ANNOTATION.into(), digest)]);
    record
}

fn snapshot(all: &[ReleaseRecord]) -> StoreSnapshot {
    let mut records = StoreSnapshot::empty(TEAM);
    for record in all {
        records.add_record(record);
    }
    records
}

fn verdict(records: &StoreSnapshot) -> &'static str {
    match transfers(records, Secret).as_deref() {
        Ok([]) => "nothing",
        Ok([Transfer::Copy { over: None, .. }]) => "copy",
        Ok([Transfer::Copy { sets_aside: true, .. }]) => "set aside, then copy",
        Ok([Transfer::Copy { .. }]) => "copy over",
        Ok([Transfer::Adopt { .. }]) => "adopt",
        Ok([Transfer::KeepTarget { .. }]) => "yield",
        Ok(_) => "set aside",
        Err(error) if error.to_string().contains("immutable") => "immutable",
        Err(_) => "conflict",
    }
}

#[test]
fn each_pair_of_records_gets_its_transfer() {
    let immutable = |record: ReleaseRecord| ReleaseRecord { is_immutable: true, ..record };
    for (records, expected) in [
        (vec![live(ConfigMap, "a")], "copy"),
        (vec![moved(live(ConfigMap, "a"))], "nothing"),
        (vec![live(Secret, "a")], "nothing"),
        (vec![copied(live(Secret, "a"))], "nothing"),
        (vec![moved(live(Secret, "a"))], "set aside"),
        (vec![moved(live(ConfigMap, "a")), live(Secret, "b")], "nothing"),
        (vec![live(ConfigMap, "a"), live(Secret, "a")], "adopt"),
        (vec![live(ConfigMap, "a"), immutable(moved(live(Secret, "a")))], "adopt"),
        (vec![live(ConfigMap, "a"), live(Secret, "b")], "conflict"),
        (vec![live(ConfigMap, "a"), moved(live(Secret, "b"))], "set aside, then copy"),
        (vec![live(ConfigMap, "a"), copied(live(Secret, "b"))], "set aside, then copy"),
        (vec![live(ConfigMap, "a"), immutable(moved(live(Secret, "b")))], "immutable"),
        (vec![copied(live(ConfigMap, "a")), live(Secret, "b")], "yield"),
        (vec![moved(live(ConfigMap, "a")), moved(live(Secret, "b"))], "conflict"),
    ] {
        assert_eq!(verdict(&snapshot(&records)), expected, "{records:?}");
    }
}

#[test]
fn a_stale_copy_that_was_edited_is_not_overwritten() {
    let edited = ReleaseRecord { content: live(Secret, "edited").content, ..moved(live(Secret, "b")) };
    assert_eq!(verdict(&snapshot(&[live(ConfigMap, "a"), edited])), "conflict");
}

#[test]
fn an_object_with_no_release_is_neither_moved_nor_overwritten() {
    let impostor = |medium| ReleaseRecord { content: [("notes".into(), b"mine".into())].into(), ..live(medium, "") };
    assert_eq!(verdict(&snapshot(&[impostor(ConfigMap)])), "nothing");
    assert_eq!(verdict(&snapshot(&[live(ConfigMap, "a"), impostor(Secret)])), "conflict");
}

#[test]
fn only_the_status_may_differ_in_a_copy_that_stands_in() {
    let superseded = |manifest| record(Secret, &release("shop", 1, Status::Superseded, manifest));
    assert!(superseded("a").stands_in_for(&live(ConfigMap, "a")));
    assert!(!superseded("b").stands_in_for(&live(ConfigMap, "a")));
    let junk = |text: &str| ReleaseRecord { content: [("release".into(), text.into())].into(), ..live(Secret, "") };
    assert!(!junk("a").stands_in_for(&junk("b")));
}

#[test]
fn prune_keeps_a_last_copy_and_one_that_nothing_stands_in_for() {
    let source = moved(live(ConfigMap, "a"));
    for (copy, kept_because) in [
        (Some(live(Secret, "a")), None),
        (None, Some("is the last copy")),
        (Some(live(Secret, "b")), Some("differs from")),
        (Some(moved(live(Secret, "a"))), Some("differs from")),
    ] {
        let mut warnings = Vec::new();
        let prune = Prune::decide(
            &snapshot(&[[source.clone()].as_slice(), copy.as_slice()].concat()),
            ConfigMap,
            &mut warnings,
        );
        assert_eq!(prune.is_some(), kept_because.is_none());
        assert!(warnings.concat().contains(kept_because.unwrap_or_default()), "{warnings:?}");
    }
}

#[test]
fn prune_keeps_a_record_that_was_edited_after_its_move() {
    // A copy may differ in its status, so it would not show this edit.
    let deleted = record(ConfigMap, &release("shop", 1, Status::Deleted, "a"));
    let edited = ReleaseRecord { content: deleted.content, ..moved(live(ConfigMap, "a")) };
    let mut warnings = Vec::new();
    assert!(Prune::decide(&snapshot(&[edited, live(Secret, "a")]), ConfigMap, &mut warnings).is_none());
    assert!(warnings.concat().contains("has changed since it was moved"), "{warnings:?}");
}

#[test]
fn a_missing_twin_is_in_doubt_only_for_a_tiller_that_is_back_on_its_old_storage() {
    let in_use = |medium: Medium| StorageInUse { running: [medium].into(), latest: [medium].into() };
    for record in [moved(live(ConfigMap, "a")), copied(live(Secret, "a"))] {
        let records = snapshot(&[record]);
        assert!(in_use(Secret).ensure_no_doubt(TEAM, records.tillers_records()).is_ok());
        assert!(
            in_use(ConfigMap)
                .ensure_no_doubt(TEAM, records.tillers_records())
                .unwrap_err()
                .to_string()
                .contains("if they were purged")
        );
    }
}
