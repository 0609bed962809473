//! Tiller's answers, with only their harmless fields. Decoding drops every field that is not listed here, so what is
//! encoded again holds no value, manifest, hook, note, chart file or description.

use bytes::Bytes;
use jiff::Timestamp;
use prost::{DecodeError, Message};

use super::{Chart, excerpt};
use crate::gate::status::{Code, Status};
use crate::ledger::journal::{DRY_RUN, Entry, Outcome};
use crate::tiller::Method;

/// The `TestRun.Status` of a test that has failed. The call succeeds all the same.
const TEST_FAILURE: i32 = 2;
/// The `Status.Code` of a revision that Tiller has prepared and not carried out: `PENDING_INSTALL` or `PENDING_UPGRADE`.
const ONLY_PREPARED: [i32; 2] = [6, 7];

#[derive(Clone, PartialEq, Message)]
struct Release {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, optional, tag = "2")]
    info: Option<Info>,
    #[prost(message, optional, tag = "3")]
    chart: Option<Chart>,
    #[prost(int32, tag = "7")]
    version: i32,
    #[prost(bytes = "bytes", tag = "8")]
    namespace: Bytes,
}

#[derive(Clone, PartialEq, Message)]
struct Info {
    #[prost(message, optional, tag = "1")]
    status: Option<ReleaseStatus>,
    #[prost(message, optional, tag = "2")]
    first_deployed: Option<Time>,
    #[prost(message, optional, tag = "3")]
    last_deployed: Option<Time>,
    #[prost(message, optional, tag = "4")]
    deleted: Option<Time>,
}

#[derive(Clone, PartialEq, Message)]
struct ReleaseStatus {
    #[prost(int32, tag = "1")]
    code: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

#[derive(Message)]
struct ListReply {
    #[prost(int64, tag = "1")]
    count: i64,
    #[prost(bytes = "bytes", tag = "2")]
    next: Bytes,
    #[prost(int64, tag = "3")]
    total: i64,
    #[prost(message, repeated, tag = "4")]
    releases: Vec<Release>,
}

#[derive(Message)]
struct HistoryReply {
    #[prost(message, repeated, tag = "1")]
    releases: Vec<Release>,
}

#[derive(Message)]
struct StatusReply {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, optional, tag = "2")]
    info: Option<Info>,
    #[prost(bytes = "bytes", tag = "3")]
    namespace: Bytes,
}

#[derive(Message)]
struct VersionReply {
    #[prost(message, optional, tag = "1")]
    version: Option<Version>,
}

#[derive(Clone, PartialEq, Message)]
struct Version {
    #[prost(bytes = "bytes", tag = "1")]
    sem_ver: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    git_commit: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    git_tree_state: Bytes,
}

#[derive(Message)]
struct ChangeReply {
    #[prost(message, optional, tag = "1")]
    release: Option<Release>,
}

#[derive(Message)]
struct TestReply {
    #[prost(int32, tag = "2")]
    status: i32,
}

/// One message of an answer, for someone who may only look.
pub fn for_viewer(method: Method, message: &Bytes) -> Result<Vec<u8>, Status> {
    fn rebuilt<M: Message + Default>(message: &Bytes) -> Result<Vec<u8>, DecodeError> {
        M::decode(message.clone()).map(|harmless| harmless.encode_to_vec())
    }
    let rebuilt = match method {
        Method::ListReleases => rebuilt::<ListReply>(message),
        Method::GetHistory => rebuilt::<HistoryReply>(message),
        Method::GetReleaseStatus => rebuilt::<StatusReply>(message),
        Method::GetVersion => rebuilt::<VersionReply>(message),
        _ => Ok(Vec::new()),
    };
    rebuilt.map_err(|_| Status::new(Code::Unknown, "Tiller's answer can't be read, so it is not shown"))
}

/// Adds to a change's entry what one message of Tiller's answer tells.
pub fn note_result(method: Method, message: &Bytes, is_dry_run: bool, entry: &mut Entry) {
    if method == Method::RunReleaseTest {
        if TestReply::decode(message.clone()).is_ok_and(|reply| reply.status == TEST_FAILURE) {
            entry.outcome = Outcome::Failed;
        }
    } else if let Ok(ChangeReply { release: Some(release) }) = ChangeReply::decode(message.clone()) {
        entry.release = excerpt(&release.name);
        entry.chart = release.chart.and_then(Chart::label);
        let status = release.info.and_then(|info| info.status);
        if is_dry_run && status.is_some_and(|status| ONLY_PREPARED.contains(&status.code)) {
            entry.cause = Some(DRY_RUN.into());
        } else {
            entry.revision = Some(release.version);
        }
    }
}

/// The highest revision in an answer to `GetHistory`.
pub fn newest_revision(message: &Bytes) -> Option<i32> {
    HistoryReply::decode(message.clone()).ok()?.releases.iter().map(|release| release.version).max()
}

/// The names in a list of failures of those that were installed from `chart` at `since` or later.
pub fn failed_installs(message: &Bytes, chart: Option<&str>, since: Timestamp) -> Vec<String> {
    let name_if_it_fits = |release: Release| {
        let Time { seconds, nanos } = release.info?.first_deployed?;
        let fits = release.version == 1
            && Timestamp::new(seconds, nanos).ok()? >= since
            && release.chart.and_then(Chart::label).as_deref() == chart;
        fits.then(|| excerpt(&release.name))
    };
    ListReply::decode(message.clone()).unwrap_or_default().releases.into_iter().filter_map(name_if_it_fits).collect()
}
