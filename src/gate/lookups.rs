//! What the gate asks Tiller on its own account, for a caller who has been admitted.

use std::time::Duration;

use axum::http::HeaderValue;
use bytes::Bytes;
use jiff::Timestamp;

use super::status::{Code, Status};
use super::{Gate, proto};
use crate::tiller::Method;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Lookup<'a> {
    pub gate: &'a Gate,
    /// The caller's Helm version, which Tiller demands.
    pub version: Option<HeaderValue>,
}

impl Lookup<'_> {
    /// Tiller fetches a revision by the name `RELEASE.vN` alone, and crashes if that object is no release record.
    pub async fn ensure_revision_exists(&self, release: Bytes, revision: i32) -> Result<(), Status> {
        let mut newest = None;
        let request = proto::newest_revision_request(release);
        self.ask(Method::GetHistory, request, |message| newest = proto::newest_revision(message)).await?;
        if Some(revision) > newest {
            return Err(Status::new(Code::InvalidArgument, "there is no such revision: see helm history"));
        }
        Ok(())
    }

    /// The name that Tiller chose for an install that began at `since`, and has failed with `error`. Tiller's error
    /// holds it unless a hook failed. `None` if Tiller stored no release, or if several would fit.
    pub async fn generated_name(&self, error: &str, chart: Option<&str>, since: Timestamp) -> Option<String> {
        let quoted = error.strip_prefix("release ").and_then(|rest| rest.split_once(" failed: "));
        if let Some((name, _)) = quoted.filter(|(name, _)| crate::names::is_dns_label(name)) {
            return Some(name.to_owned());
        }
        let mut names = Vec::new();
        let collect = |message: &Bytes| names.extend(proto::failed_installs(message, chart, since));
        self.ask(Method::ListReleases, proto::newest_failures_request(), collect).await.ok()?;
        names.pop().filter(|_| names.is_empty())
    }

    async fn ask(&self, method: Method, request: Vec<u8>, mut visit: impl FnMut(&Bytes)) -> Result<(), Status> {
        let call = async {
            let mut reply =
                self.gate.tiller.connect().await?.call(method, self.version.clone(), request.into()).await?;
            while let Some(message) = reply.message(Some(&self.gate.large_messages)).await? {
                visit(&message.bytes);
            }
            let status = reply.status().await?;
            if status.is_ok() { Ok(()) } else { Err(status.for_viewer()) }
        };
        let late = |_| Status::new(Code::DeadlineExceeded, "Tiller is slow to answer: try again");
        tokio::time::timeout(TIMEOUT, call).await.map_err(late)?
    }
}
