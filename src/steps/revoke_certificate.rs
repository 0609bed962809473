//! The step that records one revocation.

use anyhow::{Context, Result};
use async_trait::async_trait;

use crate::cluster::Right;
use crate::ledger::resource::CertificateStatus;
use crate::ledger::route::LedgerRoute;
use crate::plan::{Run, Step};

/// A revocation only ever adds to a record, so nothing that has changed since it was read can make it wrong.
pub struct RevokeCertificate {
    pub ledger: LedgerRoute,
    pub namespace: String,
    pub status: CertificateStatus,
    pub names_namespace: bool,
}

impl RevokeCertificate {
    fn subject(&self) -> String {
        let place = if self.names_namespace { format!(" in {}", self.namespace) } else { String::new() };
        format!("{} of {}{place}", self.status.serial, self.status.username)
    }
}

#[async_trait(?Send)]
impl Step for RevokeCertificate {
    fn describe(&self) -> Vec<String> {
        vec![format!("revoke {}", self.subject())]
    }

    fn report(&self) -> Vec<String> {
        vec![format!("revoked {}", self.subject())]
    }

    fn rights(&self) -> Vec<Right> {
        self.ledger.rights_to_revoke(&self.namespace, &self.status.serial)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let revoked = self.ledger.revoke(&run.cluster, &self.namespace, &self.status.serial).await;
        revoked.with_context(|| format!("could not revoke {}", self.subject()))
    }
}
