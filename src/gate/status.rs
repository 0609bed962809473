//! How a gRPC call ends.

use axum::http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
/// The trailer that names the cause of a refusal, for `login --check`.
const CAUSE_TRAILER: &str = "tillerguard-refusal";

/// The gRPC status codes that the gate gives.
#[derive(Clone, Copy)]
pub enum Code {
    Ok = 0,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
}

#[derive(Debug)]
pub struct Status {
    pub code: u8,
    pub message: String,
    /// Set when the gate has refused the caller.
    pub cause: Option<String>,
}

impl Status {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code as u8, message: message.into(), cause: None }
    }

    pub(super) fn refusal(code: Code, cause: &str, message: impl Into<String>) -> Self {
        Self { cause: Some(cause.to_owned()), ..Self::new(code, message) }
    }

    pub(super) fn is_ok(&self) -> bool {
        self.code == Code::Ok as u8
    }

    /// Tiller's errors can quote values, so a viewer gets our words for them.
    pub(super) fn for_viewer(self) -> Self {
        let message = match self.message.as_str() {
            _ if self.is_ok() => "",
            text if text.ends_with("\" not found") => "there is no such release: see helm list --all",
            text if text.starts_with("incompatible versions") => {
                "your Helm does not match this Tiller: see helm version"
            }
            _ => "Tiller could not answer, and its reason is shown only to those with full access: ask one of them",
        };
        Self { message: message.into(), ..self }
    }

    pub(super) fn read(trailers: &HeaderMap) -> Option<Self> {
        let text = |name: &str| Some(percent_decode(trailers.get(name)?.as_bytes()).decode_utf8_lossy().into_owned());
        let code = text("grpc-status")?.parse().ok()?;
        Some(Self { code, message: text("grpc-message").unwrap_or_default(), cause: text(CAUSE_TRAILER) })
    }

    pub(super) fn trailers(&self) -> HeaderMap {
        let mut trailers = HeaderMap::new();
        let code = self.code.to_string();
        for (name, text) in
            [("grpc-status", Some(&code)), ("grpc-message", Some(&self.message)), (CAUSE_TRAILER, self.cause.as_ref())]
        {
            if let Some(Ok(value)) =
                text.map(|text| HeaderValue::try_from(utf8_percent_encode(text, ENCODED).to_string()))
            {
                trailers.insert(name, value);
            }
        }
        trailers
    }
}
