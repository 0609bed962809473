//! Which release a request is about, and whether it is a dry run.

use bytes::Bytes;
use prost::{DecodeError, Message};

use super::{Chart, excerpt};
use crate::gate::status::{Code, Status};
use crate::ledger::gate_review::Request;
use crate::tiller::Method;

#[derive(Message)]
struct Install {
    #[prost(message, optional, tag = "1")]
    chart: Option<Chart>,
    #[prost(bool, tag = "3")]
    dry_run: bool,
    #[prost(bytes = "bytes", tag = "4")]
    name: Bytes,
}

#[derive(Message)]
struct Update {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, optional, tag = "2")]
    chart: Option<Chart>,
    #[prost(bool, tag = "4")]
    dry_run: bool,
    #[prost(bool, tag = "11")]
    force: bool,
}

#[derive(Message)]
struct Rollback {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bool, tag = "2")]
    dry_run: bool,
}

#[derive(Message)]
struct Named {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
}

/// Tiller 2.8.2 to 2.9.1 can carry out such an upgrade, so it is recorded as a change.
pub fn is_forced_dry_run(method: Method, message: &Bytes) -> bool {
    method == Method::UpdateRelease && Update::decode(message.clone()).is_ok_and(|read| read.dry_run && read.force)
}

/// The summary has no id yet.
pub fn summary(method: Method, message: &Bytes) -> Result<Request, Status> {
    let (name, chart, dry_run) = decode(method, message.clone())
        .map_err(|_| Status::new(Code::InvalidArgument, format!("the message is not a whole {method} request")))?;
    Ok(Request { id: String::new(), release: excerpt(&name), chart: chart.and_then(Chart::label), dry_run })
}

fn decode(method: Method, message: Bytes) -> Result<(Bytes, Option<Chart>, bool), DecodeError> {
    match method {
        Method::InstallRelease => Install::decode(message).map(|read| (read.name, read.chart, read.dry_run)),
        Method::UpdateRelease => {
            Update::decode(message).map(|read| (read.name, read.chart, read.dry_run && !read.force))
        }
        Method::RollbackRelease => Rollback::decode(message).map(|read| (read.name, None, read.dry_run)),
        Method::UninstallRelease
        | Method::RunReleaseTest
        | Method::GetReleaseContent
        | Method::GetHistory
        | Method::GetReleaseStatus => Named::decode(message).map(|read| (read.name, None, false)),
        Method::ListReleases | Method::GetVersion | Method::HealthCheck => {
            <()>::decode(message).map(|()| (Bytes::new(), None, false))
        }
    }
}
