use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::testing::{Api, Halt, Session};
use crate::tiller::Change;

fn namespace() -> NamespaceId {
    NamespaceId { name: "team".into(), uid: "1".into() }
}

fn entry(number: usize, outcome: Outcome) -> Entry {
    Entry {
        id: format!("{number:016x}"),
        time: Timestamp::UNIX_EPOCH + Duration::from_secs(number as u64),
        user: "dev@example.com".into(),
        serial: "4".repeat(32),
        action: Change::Upgrade,
        release: "shop".into(),
        revision: None,
        chart: Some("shop-1.0.0".into()),
        outcome,
        cause: None,
    }
}

#[test]
fn format_1_opens() {
    let line = r#"{"id":"0000000000000001","time":"1970-01-01T00:00:01Z","user":"dev@example.com","serial":"44444444444444444444444444444444","action":"upgrade","release":"shop","revision":null,"chart":"shop-1.0.0","outcome":"done"}"#;
    let packed = crate::release::packing::pack(format!("{line}\n").as_bytes(), flate2::Compression::default());
    let mut stored =
        json!({"metadata": {"annotations": {"tillerguard.dev/format": "1"}}, "binaryData": {"calls.jsonl.gz": packed}});
    let segment = Segment::read(&stored).unwrap();
    assert_eq!(segment.entries, [entry(1, Outcome::Done)]);
    assert_eq!(segment.to_config_map().unwrap()["binaryData"], stored["binaryData"]);
    stored["metadata"]["annotations"]["tillerguard.dev/format"] = json!("2");
    assert!(explain(&Segment::read(&stored).err().unwrap()).contains("newer tillerguard"));
}

#[test]
fn a_full_segment_of_random_text_stays_under_64_kib() {
    let (mut random, mut segment) = (fastrand::Rng::with_seed(44134), Segment::new(&namespace()).unwrap());
    let mut text = || std::iter::repeat_with(|| random.char(..)).take(400).collect::<String>();
    let mut size = 0;
    while let Some(config_map) = segment.to_config_map() {
        size = config_map.to_string().len();
        let long = Entry { id: text(), user: text(), release: text(), chart: Some(text()), ..entry(0, Outcome::Done) };
        segment.entries.push(long.cut_to_length());
    }
    assert!(segment.entries.len() > 50 && size < 64 * 1024, "{size}");
}

#[tokio::test(start_paused = true)]
async fn the_newest_calls_outlast_pruning_a_flood_of_refusals_and_a_deleted_segment() {
    let api = Arc::new(Mutex::new(Api::default()));
    let stored =
        |entries: Vec<Entry>| Segment { entries, ..Segment::new(&namespace()).unwrap() }.to_config_map().unwrap();
    for start in (0..MAX_CHANGES + 300).step_by(100) {
        for outcome in [Outcome::Unknown, Outcome::Done] {
            api.lock()
                .unwrap()
                .put("configmaps", stored((start..start + 100).map(|number| entry(number, outcome)).collect()));
        }
    }
    for start in (5000..5400).step_by(100) {
        api.lock()
            .unwrap()
            .put("configmaps", stored((start..start + 100).map(|number| entry(number, Outcome::Refused)).collect()));
    }
    let mut newer = stored(vec![entry(0, Outcome::Done)]);
    newer["metadata"]["annotations"]["tillerguard.dev/format"] = json!("2");
    api.lock().unwrap().put("configmaps", newer);

    let held = api.clone();
    let mut session = Session::start(&api, Halt::Never, 0, async move |cluster, _| {
        let (ledger, namespace) = (LedgerClient::new(&cluster), namespace());
        ledger.prune_journal(&namespace).await?;
        assert_eq!(held.lock().unwrap().all("configmaps").len(), 2 * 20 + 2 + 1);
        let journal = ledger.journal(&namespace).await?;
        assert_eq!(journal.changes_whole_since(), Some(entry(300, Outcome::Done).time));
        assert_eq!(journal.refusals_whole_since(), Some(entry(5200, Outcome::Refused).time));
        let Journal { calls, unreadable } = journal;
        let changes = (300..MAX_CHANGES + 300).map(|number| entry(number, Outcome::Done));
        assert!(calls.into_iter().eq(changes.chain((5200..5400).map(|number| entry(number, Outcome::Refused)))));
        assert_eq!(unreadable.len(), 1);

        let [one, other] = [(); 2].map(|()| JournalWriter::new(ledger.clone()));
        one.append(&namespace, entry(6000, Outcome::Unknown)).await?;
        let all = held.lock().unwrap().all("configmaps");
        for segment in all {
            held.lock().unwrap().remove("configmaps", SYSTEM_NAMESPACE, crate::cluster::name_of(&segment));
        }
        one.append(&namespace, entry(6001, Outcome::Unknown)).await?;
        one.append(&namespace, entry(6002, Outcome::Unknown)).await?;
        for writer in [&one, &other] {
            let begun = entry(6001, Outcome::Unknown);
            assert_eq!(writer.find(&namespace, &begun.id).await?, Some(begun));
            assert_eq!(writer.find(&namespace, "absent").await?, None);
        }
        assert_eq!(ledger.journal(&namespace).await?.changes_whole_since(), None);
        other.append(&namespace, entry(6001, Outcome::Failed)).await?;
        assert_eq!(
            ledger.journal(&namespace).await?.calls,
            [entry(6001, Outcome::Failed), entry(6002, Outcome::Unknown)]
        );
        Ok(())
    });
    session.go_on().await.unwrap().unwrap();
}

#[test]
fn entries_from_the_future_hide_no_real_one() {
    let forged = |number| Entry { time: "2099-01-01T00:00:00Z".parse().unwrap(), ..entry(number, Outcome::Done) };
    let entries = (1..=MAX_CHANGES).map(forged).chain([entry(0, Outcome::Done)]).collect();
    let calls = newest(&[Segment { entries, ..Segment::new(&namespace()).unwrap() }]);
    assert_eq!((calls.len(), &calls[0]), (MAX_CHANGES, &entry(0, Outcome::Done)));
}
