//! What a request shows to the server, and the part of it that the kubeconfig holds or names.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::kubeconfig::{User, file_or_data};
use super::route::basic;
use super::tls::ClientIdentity;
use crate::files::read_text;

/// The kubelet replaces a pod's token and CA while the pod runs.
const REREAD_AFTER: Duration = Duration::from_mins(1);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Credential {
    pub(super) authorization: Option<String>,
    pub(super) identity: Option<ClientIdentity>,
    /// When to get it again.
    pub(super) until: Option<Timestamp>,
}

impl Credential {
    pub(super) fn stored(user: &User) -> Result<Self> {
        let token = match user.token_file.as_deref().map(read_token) {
            Some(Ok(token)) => Some(token),
            Some(Err(error)) if user.token.is_none() => return Err(error),
            _ => user.token.clone(),
        };
        let password = user.username.as_ref().map(|name| basic(name, user.password.as_deref().unwrap_or_default()));
        let authorization = token.as_deref().map(bearer).or(password);
        Ok(Self { authorization, identity: stored_identity(user)?, until: Some(Timestamp::now() + REREAD_AFTER) })
    }
}

pub fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim())
}

fn read_token(file: &Path) -> Result<String> {
    let token = read_text(file).with_context(|| format!("tokenFile {}", file.display()))?;
    ensure!(!token.trim().is_empty(), "tokenFile {} is empty", file.display());
    Ok(token)
}

fn stored_identity(user: &User) -> Result<Option<ClientIdentity>> {
    let (file, data) = (user.client_certificate.as_deref(), user.client_certificate_data.as_deref());
    let Some(certificate) = file_or_data("client-certificate", file, data)? else { return Ok(None) };
    let key = file_or_data("client-key", user.client_key.as_deref(), user.client_key_data.as_deref())?;
    Ok(Some(ClientIdentity { certificate, key: key.context("the kubeconfig's client-certificate has no client-key")? }))
}
