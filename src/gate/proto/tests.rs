use proptest::prelude::*;
use prost::encoding::{bytes, int32};
use strum::IntoEnumIterator;

use super::*;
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
            prop_assert!(for_viewer(method, &message).map_or(0, |rebuilt| rebuilt.len()) <= 10 * message.len());
        }
    }
}
