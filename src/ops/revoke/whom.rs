//! Whom a revocation is about, and which certificates that comes to.

use anyhow::{Result, bail};

use crate::ledger::record::Origin;
use crate::ledger::resource::CertificateStatus;
use crate::survey::grants;

#[derive(Clone, Default)]
pub struct Whom {
    pub users: Vec<String>,
    pub serials: Vec<String>,
}

impl Whom {
    /// With no namespace, an account must name its own.
    pub fn new(users: &[String], accounts: &[String], serials: &[String], namespace: Option<&str>) -> Result<Self> {
        let mut users = users.to_vec();
        for reference in accounts {
            match grants::account(reference, namespace.unwrap_or_default()) {
                account if account.namespace.is_empty() => bail!("write the account {reference} as NAMESPACE/NAME"),
                account => users.push(account.username()),
            }
        }
        users.sort();
        users.dedup();
        // As openssl prints it, too.
        let plain = |serial: &String| serial.trim().trim_start_matches("serial=").replace(':', "").to_lowercase();
        Ok(Self { users, serials: serials.iter().map(plain).collect() })
    }

    /// Which of one namespace's certificates to shut out. Those already revoked are among them, so that a second run
    /// waits for what the first one recorded.
    pub fn targets(&self, all: &[CertificateStatus]) -> Vec<CertificateStatus> {
        let is_named =
            |status: &CertificateStatus| self.users.contains(&status.username) || self.serials.contains(&status.serial);
        // A person may hold a certificate from before the import, and a retired CA takes those with it anyway.
        let goes_along = |status: &CertificateStatus| {
            status.door == Origin::Import
                && (!self.users.is_empty() || all.iter().any(|other| is_named(other) && other.issuer == status.issuer))
        };
        all.iter().filter(|status| is_named(status) || goes_along(status)).cloned().collect()
    }
}

pub fn unknown_serial(serial: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "no live certificate has the serial {serial}; `certs` lists them. One that was logged out is shut out by \
         revoking its user"
    )
}
