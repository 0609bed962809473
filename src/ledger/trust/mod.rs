//! Tiller's `ca.crt`, computed from the CAs and the records, and the limits that keep it safe to load.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use jiff::Timestamp;

use super::record::Record;
use crate::pki::{Certificate, Lineage};
use crate::server::Refusal;

const MAX_LIVE_PER_USER: usize = 100;
const MAX_LIVE_PER_NAMESPACE: usize = 1000;
/// Tiller sends every subject in its `ca.crt` in each handshake, and panics once they pass 64 KiB.
/// A Secret holds 1 MiB.
const MAX_TRUST: Size = Size { names: 63 * 1024, pem: 1000 * 1024 };
/// Issuing stops well short of that, so that there is always room to revoke.
const MAX_LIVE: Size = Size { names: 54 * 1024, pem: 900 * 1024 };

/// What a certificate takes up in Tiller's trust.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    names: usize,
    pem: usize,
}

impl Size {
    pub fn of(certificate: &Certificate) -> Self {
        Self { names: certificate.subject().len().saturating_add(2), pem: certificate.pem().len() }
    }

    fn fit(sizes: impl Iterator<Item = Self>, limit: Self) -> bool {
        let total = sizes.fold(Self::default(), |sum, size| Self {
            names: sum.names.saturating_add(size.names),
            pem: sum.pem.saturating_add(size.pem),
        });
        total.names <= limit.names && total.pem <= limit.pem
    }
}

/// The trusted CAs, and each live certificate that another signed. A viewer's is for the gate alone.
pub fn compute(lineage: &Lineage, records: &[Record], now: Timestamp) -> Result<Vec<Certificate>> {
    let mut trust: Vec<Certificate> = lineage.client_authorities().into_iter().cloned().collect();
    let covered: Vec<String> = trust.iter().map(Certificate::key_id).collect();
    let kept = records.iter().filter(|record| record.is_live(now) && !covered.contains(&record.issuer));
    let kept = kept.filter_map(|record| Certificate::from_pem(&record.certificate).ok());
    trust.extend(kept.filter(|certificate| !certificate.is_for_viewing()));
    ensure!(
        Size::fit(trust.iter().map(Size::of), MAX_TRUST),
        "Tiller would crash on a ca.crt with all {} certificates, so its trust was not changed. \
         Revoke more of them, or run tillerguard ca rotate --revoke-all",
        trust.len()
    );
    Ok(trust)
}

/// Whether `held` will do for `wanted`. To drop a certificate that has ended or was logged out is not worth a restart.
pub fn amounts_to(held: &[Certificate], wanted: &[Certificate], records: &[Record], now: Timestamp) -> bool {
    let live = records.iter().filter(|record| record.is_live(now));
    let logged_out: BTreeSet<&String> = live.filter_map(|record| record.fingerprint.as_ref()).collect();
    held.iter().filter(|held| now <= held.not_after && !logged_out.contains(&held.fingerprint())).eq(wanted)
}

/// `live` is the user and size of each live certificate in the namespace, the one that is asked for included.
pub fn check_room(live: &[(&str, Size)], username: &str) -> Result<(), Refusal> {
    let fault = if live.iter().filter(|(user, _)| *user == username).count() > MAX_LIVE_PER_USER {
        format!("{username} has {MAX_LIVE_PER_USER} live certificates here, which is the limit")
    } else if live.len() > MAX_LIVE_PER_NAMESPACE || !Size::fit(live.iter().map(|(_, size)| *size), MAX_LIVE) {
        format!(
            "this namespace has {} live certificates, and with more a revocation could crash Tiller",
            live.len().saturating_sub(1)
        )
    } else {
        return Ok(());
    };
    let message = format!(
        "{fault}. Run tillerguard logout where one is not needed, and run CI jobs through tillerguard exec. To free \
         all of one user's places, an admin runs tillerguard revoke --user NAME, and then tillerguard grant"
    );
    Err(Refusal::new(StatusCode::FORBIDDEN, message))
}

#[cfg(test)]
mod tests;
