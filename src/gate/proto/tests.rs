use proptest::prelude::*;
use prost::encoding::{bytes, int32, int64};
use strum::IntoEnumIterator;

use super::*;
use crate::ledger::resource::Access;
use crate::testing::seeded;
use crate::tiller::Method;

const SECRET: &[u8] = b"hunter2-hunter2";

fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

fn number(tag: u32, value: i32) -> Vec<u8> {
    let mut encoded = Vec::new();
    int32::encode(tag, &value, &mut encoded);
    encoded
}

/// `kept`, and the secret in every field that `harmless` does not name.
fn with_secrets(harmless: &[u32], kept: &[Vec<u8>], hides: bool) -> Vec<u8> {
    let others = (1..40).filter(|tag| hides && !harmless.contains(tag)).map(|tag| field(tag, SECRET));
    kept.iter().cloned().chain(others).flatten().collect()
}

#[test]
fn a_viewer_gets_the_harmless_fields_and_no_other() {
    let replies = |hides: bool| {
        let status = with_secrets(&[1], &[number(1, 1)], hides);
        let info = with_secrets(
            &[1, 2, 3, 4],
            &[field(1, status), field(3, with_secrets(&[1, 2], &[number(1, 9)], hides))],
            hides,
        );
        let metadata = with_secrets(&[1, 4, 13], &[field(1, "shop"), field(4, "1.0"), field(13, "2")], hides);
        let chart = with_secrets(&[1], &[field(1, metadata)], hides);
        let release = [field(1, "shop"), field(2, &info), field(3, chart), number(7, 3), field(8, "apps")];
        let release = with_secrets(&[1, 2, 3, 7, 8], &release, hides);
        [
            (Method::ListReleases, with_secrets(&[1, 2, 3, 4], &[number(1, 1), field(4, &release)], hides)),
            (Method::GetHistory, with_secrets(&[1], &[field(1, &release), field(1, &release)], hides)),
            (Method::GetReleaseStatus, with_secrets(&[1, 2, 3], &[field(1, "shop"), field(2, info)], hides)),
            (Method::GetReleaseContent, if hides { field(1, release) } else { Vec::new() }),
        ]
    };
    for ((method, whole), (_, harmless)) in replies(true).into_iter().zip(replies(false)) {
        assert!(whole.windows(SECRET.len()).any(|window| window == SECRET));
        assert_eq!(for_viewer(method, &whole.into()).unwrap(), harmless, "{method}");
    }
}

#[test]
fn a_viewer_may_send_each_field_that_helm_sends() {
    let list = [
        [number(1, 256), field(2, "shop"), number(3, 3), field(4, "^(shop|blog)$")].concat(),
        [number(5, 1), field(6, [1, 4]), number(6, 2), field(7, "apps")].concat(),
    ];
    let named = [field(1, "shop"), number(2, -1)].concat();
    for (method, message) in [
        (Method::ListReleases, list.concat()),
        (Method::GetHistory, named.clone()),
        (Method::GetReleaseStatus, named),
        (Method::GetVersion, Vec::new()),
    ] {
        let survives =
            |more: Vec<u8>| ensure_survivable(method, &[message.clone(), more].concat().into(), Access::View);
        assert!(survives(Vec::new()).is_ok(), "{method}");
        assert!(survives(field(8, "x")).is_err() && survives(number(4, 1)).is_err(), "{method}");
    }
}

#[test]
fn nobody_may_send_a_limit_that_crashes_tiller() {
    for (limit, is_safe) in [(-1, false), (i64::MIN, false), (1 << 31, false), (0, true), ((1 << 31) - 1, true)] {
        let mut message = number(1, 5);
        int64::encode(1, &limit, &mut message);
        for access in Access::ALL {
            assert_eq!(ensure_survivable(Method::ListReleases, &message.clone().into(), access).is_ok(), is_safe);
        }
    }
}

#[test]
fn only_full_access_may_send_a_costly_filter() {
    for filter in ["(shop){1000}".to_owned(), "a".repeat(1025)] {
        let survives = |access| ensure_survivable(Method::ListReleases, &field(4, &filter).into(), access).is_ok();
        assert!(survives(Access::Full) && !survives(Access::View));
    }
}

#[test]
fn a_failure_is_an_installs_only_if_its_revision_chart_and_time_fit() {
    let release = |name: &str, revision: i32, chart: &str, seconds: i32| {
        let chart = field(1, [field(1, chart), field(4, "1.0")].concat());
        field(
            4,
            [field(1, name), field(2, field(2, number(1, seconds))), field(3, chart), number(7, revision)].concat(),
        )
    };
    let list = [
        release("upgraded", 2, "shop", 100),
        release("other-chart", 1, "blog", 100),
        release("fits", 1, "shop", 100),
        release("earlier", 1, "shop", 99),
    ];
    let since = jiff::Timestamp::from_second(100).unwrap();
    assert_eq!(failed_installs(&list.concat().into(), Some("shop-1.0"), since), ["fits"]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_last_copy_of_a_field_wins(copies in prop::collection::vec(("[a-z]{0,9}", any::<bool>()), 1..5)) {
        for (method, name, dry_run) in
            [(Method::InstallRelease, 4, 3), (Method::UpdateRelease, 1, 4), (Method::RollbackRelease, 1, 2)]
        {
            let encode = |(text, flag): &(String, bool)| [field(name, text), field(30, "x"), number(dry_run, (*flag).into())];
            let request = summary(method, &copies.iter().flat_map(encode).flatten().collect()).unwrap();
            prop_assert_eq!(&(request.release, request.dry_run), copies.last().unwrap());
        }
    }

    #[test]
    fn a_request_that_is_cut_inside_a_field_is_refused(length in 1..300_usize) {
        let mut message = field(1, "a".repeat(300));
        message.truncate(length);
        for method in Method::iter() {
            prop_assert!(summary(method, &message.clone().into()).is_err());
        }
    }

    #[test]
    fn any_bytes_give_a_short_summary_or_an_error(start in 0..40_u8, rest in prop::collection::vec(any::<u8>(), 0..600)) {
        let message = Bytes::from([vec![start], rest].concat());
        for method in Method::iter() {
            prop_assert!(summary(method, &message).map_or(0, |request| request.release.chars().count()) <= 128);
            prop_assert!(ensure_survivable(method, &message, Access::View).is_err() || summary(method, &message).is_ok());
            prop_assert!(for_viewer(method, &message).map_or(0, |rebuilt| rebuilt.len()) <= 10 * message.len());
        }
    }
}
