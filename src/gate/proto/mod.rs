//! What the gate reads of Tiller's messages. As in Tiller, the last copy of a field wins.

mod reads;
mod replies;
mod requests;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use prost::Message;

pub use self::reads::{ensure_survivable, named_revision, newest_failures_request, newest_revision_request};
pub use self::replies::{failed_installs, for_viewer, newest_revision, note_result};
pub use self::requests::{is_forced_dry_run, summary};

/// Texts are `Bytes`, which share the message's memory, since a client may make one 20 MiB long.
#[derive(Clone, PartialEq, Message)]
struct Chart {
    #[prost(message, optional, tag = "1")]
    metadata: Option<ChartMetadata>,
}

#[derive(Clone, PartialEq, Message)]
struct ChartMetadata {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    version: Bytes,
    #[prost(bytes = "bytes", tag = "13")]
    app_version: Bytes,
}

impl Chart {
    /// As `helm list` shows it: `shop-1.2.0`.
    fn label(self) -> Option<String> {
        self.metadata.map(|metadata| format!("{}-{}", excerpt(&metadata.name), excerpt(&metadata.version)))
    }
}

fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(128)]).into_owned()
}
