//! Whether a Tiller pod would get the Secret that its mutual TLS needs.

use anyhow::Result;

use crate::cluster::{Cluster, kinds, refusal_code};
use crate::ledger::resource::API_VERSION;
use crate::names::{PRODUCT, TLS_SECRET};

#[derive(Clone, Copy, Default)]
pub struct TlsSecret {
    pub exists: bool,
    pub signer: SignerState,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SignerState {
    #[default]
    Absent,
    Down,
    /// Without the APIService, one that is down counts too.
    Installed,
}

impl TlsSecret {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let exists = match cluster.get_metadata(kinds::SECRET, namespace, TLS_SECRET).await {
            Err(error) if refusal_code(&error) == Some(403) => false,
            found => found?.is_some(),
        };
        Ok(Self { exists, signer: signer_state(cluster).await? })
    }

    pub fn will_exist(self) -> bool {
        self.exists || self.signer == SignerState::Installed
    }
}

async fn signer_state(cluster: &Cluster) -> Result<SignerState> {
    let has_webhook = match cluster.get_metadata(kinds::VALIDATING_WEBHOOKS, "", PRODUCT).await {
        Ok(None) => return Ok(SignerState::Absent),
        // A namespace's admin may not see it, and goes by the signer's API alone.
        Err(error) if refusal_code(&error) == Some(403) => false,
        found => found.map(|_| true)?,
    };
    match cluster.get_path(&format!("/apis/{API_VERSION}")).await.map_err(|error| (refusal_code(&error), error)) {
        Err((Some(404), _)) if !has_webhook => Ok(SignerState::Absent),
        Ok(_) | Err((Some(404), _)) => Ok(SignerState::Installed),
        Err((Some(503), _)) => Ok(SignerState::Down),
        Err((_, error)) => Err(error),
    }
}
