//! Whether a Tiller pod would get the Secret that its mutual TLS needs.

use anyhow::Result;

use crate::cluster::{Cluster, kinds, refusal_code};
use crate::names::TLS_SECRET;
use crate::survey::installation::SignerState;

#[derive(Clone, Copy, Default)]
pub struct TlsSecret {
    pub exists: bool,
    pub signer: SignerState,
}

impl TlsSecret {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let exists = match cluster.get_metadata(kinds::SECRET, namespace, TLS_SECRET).await {
            Err(error) if refusal_code(&error) == Some(403) => false,
            found => found?.is_some(),
        };
        Ok(Self { exists, signer: SignerState::read(cluster).await? })
    }

    pub fn will_exist(self) -> bool {
        self.exists || matches!(self.signer, SignerState::Installed | SignerState::WithoutApi)
    }
}
