//! The requests that only read: which of them Tiller survives, and those that the gate makes itself.
//!
//! Tiller recovers from no panic, so one bad field ends every call that is under way.

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost::{DecodeError, Message};

use crate::gate::status::{Code, Status};
use crate::ledger::resource::Access;
use crate::tiller::Method;

/// Tiller compiles the filter, and a long one takes it many megabytes.
const MAX_FILTER_BYTES: usize = 1024;
const SORT_BY_LAST_RELEASED: i32 = 2;
const SORT_DESCENDING: i32 = 1;
const STATUS_FAILED: i32 = 4;
/// Room for the installs and upgrades that fail at the same moment.
const NEWEST_FAILURES: i64 = 16;

/// The `offset` and `namespace` are only compared with stored names, and an unknown number in an enum matches nothing.
#[derive(Message)]
struct List {
    #[prost(int64, tag = "1")]
    limit: i64,
    #[prost(int32, tag = "3")]
    sort_by: i32,
    #[prost(bytes = "bytes", tag = "4")]
    filter: Bytes,
    #[prost(int32, tag = "5")]
    sort_order: i32,
    #[prost(int32, repeated, tag = "6")]
    status_codes: Vec<i32>,
}

/// Tiller checks the name. The number is the `max` of a history, which may be anything, or the `version` of a status.
#[derive(Message)]
struct NameAndNumber {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(int32, tag = "2")]
    number: i32,
}

/// Fails on a request that could crash Tiller. Those with full access are kept only from doing so by a slip.
pub fn ensure_survivable(method: Method, message: &Bytes, access: Access) -> Result<(), Status> {
    let refuse = |reason: &str| Err(Status::new(Code::InvalidArgument, reason));
    if access == Access::View && has_only_known_fields(method, message.clone()) != Ok(true) {
        return refuse("the request holds a field that Helm 2 never sends, so it was not passed to Tiller");
    }
    if method != Method::ListReleases {
        return Ok(());
    }
    let Ok(List { limit, filter, .. }) = List::decode(message.clone()) else {
        return refuse("the message is not a whole ListReleases request");
    };
    // Tiller uses it as an index, and a 32-bit Tiller takes a larger one for negative.
    if !(0..=i64::from(i32::MAX)).contains(&limit) {
        return refuse("this --max can crash Tiller: give a number from 0 to 2147483647");
    }
    // A counted repetition makes the compiled filter up to a thousand times as large.
    if access == Access::View && (filter.len() > MAX_FILTER_BYTES || filter.contains(&b'{')) {
        return refuse("this filter could use up Tiller's memory: give one of at most 1024 bytes, with no { in it");
    }
    Ok(())
}

fn has_only_known_fields(method: Method, mut message: Bytes) -> Result<bool, DecodeError> {
    use WireType::{LengthDelimited, Varint};
    while message.has_remaining() {
        let (tag, wire_type) = decode_key(&mut message)?;
        let is_known = match method {
            Method::ListReleases => {
                matches!((tag, wire_type), (1 | 3 | 5 | 6, Varint) | (2 | 4 | 6 | 7, LengthDelimited))
            }
            Method::GetHistory | Method::GetReleaseStatus => {
                matches!((tag, wire_type), (1, LengthDelimited) | (2, Varint))
            }
            _ => false,
        };
        if !is_known {
            return Ok(false);
        }
        skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
    }
    Ok(true)
}

/// The release and the revision of a status request that names one.
pub fn named_revision(method: Method, message: &Bytes) -> Option<(Bytes, i32)> {
    let read = (method == Method::GetReleaseStatus).then(|| NameAndNumber::decode(message.clone()))?.ok()?;
    (read.number > 0).then_some((read.name, read.number))
}

/// For `GetHistory`.
pub fn newest_revision_request(name: Bytes) -> Vec<u8> {
    NameAndNumber { name, number: 1 }.encode_to_vec()
}

/// For `ListReleases`.
pub fn newest_failures_request() -> Vec<u8> {
    List {
        limit: NEWEST_FAILURES,
        sort_by: SORT_BY_LAST_RELEASED,
        filter: Bytes::new(),
        sort_order: SORT_DESCENDING,
        status_codes: vec![STATUS_FAILED],
    }
    .encode_to_vec()
}
