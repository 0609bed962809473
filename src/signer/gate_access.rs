//! Whose certificate the gate has been shown, and what it may do now. Each answer is read afresh from the API server.

use anyhow::Result;
use jiff::Timestamp;

use super::front_proxy::User;
use super::issue::{AccessQuery, Backend};
use crate::ledger::logout::logouts_serial;
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::{Record, earlier_clients_serial};
use crate::ledger::resource::Access;
use crate::pki::{Certificate, Lineage};

pub struct Standing {
    /// `None` for a certificate that none of this namespace's CAs has signed, since its name may be made up.
    pub user: Option<String>,
    pub access: Result<Access, Denial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Denial {
    Expired,
    Revoked,
    LoggedOut,
    OtherCa,
    NoRight,
    ViewOnly,
}

impl Denial {
    /// Helm takes this for a format string and searches it for words, so nothing of the client's may be in it.
    pub fn message(self, namespace: &str) -> String {
        let login = format!("run tillerguard login -n {namespace}");
        let grant = format!("ask an admin to run tillerguard grant -n {namespace}");
        match self {
            Self::Expired => format!("your certificate has ended: {login}"),
            Self::Revoked => format!("your certificate has been revoked: if you still have the right, {login}"),
            Self::LoggedOut => format!("your certificate has been logged out or revoked: {login}"),
            Self::OtherCa => format!("your certificate is another Tiller's, or its CA was retired: {login}"),
            Self::NoRight => format!("you no longer have the right to use this Tiller: {grant}"),
            Self::ViewOnly => {
                format!("you may only run helm list, status and history: for more, {grant}, then {login}")
            }
        }
    }
}

pub async fn standing(backend: &impl Backend, namespace: &NamespaceId, certificate: &Certificate) -> Result<Standing> {
    let (serial, now) = (certificate.serial(), Timestamp::now());
    // No serial of ours has another length, and a client's may be too long for a name.
    let record = if serial.len() == 32 { backend.record(namespace, &serial).await? } else { None };
    let Some(record) = record else { return unrecorded(backend, namespace, certificate, now).await };
    let is_recorded = Certificate::from_pem(&record.certificate).is_ok_and(|recorded| recorded == *certificate);
    if !is_recorded && record.fingerprint != Some(certificate.fingerprint()) {
        return Ok(Standing { user: None, access: Err(Denial::OtherCa) });
    }
    let access = match () {
        () if record.revoked.is_some() => Err(Denial::Revoked),
        () if !is_recorded => Err(Denial::LoggedOut),
        () if now > record.not_after.min(certificate.not_after) => Err(Denial::Expired),
        () => reviewed_access(backend, &record, Access::of(certificate)).await?.ok_or(Denial::NoRight),
    };
    Ok(Standing { user: Some(record.username), access })
}

/// The lesser of what the certificate is for and what its holder has the right to.
async fn reviewed_access(backend: &impl Backend, record: &Record, certified: Access) -> Result<Option<Access>> {
    if !record.is_reviewed() {
        return Ok(Some(certified));
    }
    let user = User::recorded(&record.username, &record.groups);
    let may =
        async |access: Access| backend.is_allowed(&user, AccessQuery::to_log_in(access, &record.namespace.name)).await;
    if may(certified).await? {
        return Ok(Some(certified));
    }
    let other = if certified == Access::Full { Access::View } else { Access::Full };
    Ok(may(other).await?.then_some(Access::View))
}

/// Only the clients that an imported CA signed before its import get in with no record.
async fn unrecorded(
    backend: &impl Backend,
    namespace: &NamespaceId,
    certificate: &Certificate,
    now: Timestamp,
) -> Result<Standing> {
    let is_current = |certificate: &Certificate| (certificate.not_before..=certificate.not_after).contains(&now);
    let lineage = backend.lineage(namespace).await?;
    let issuer = lineage.iter().flat_map(Lineage::roles).find(|role| certificate.is_signed_by(role.certificate));
    let Some(issuer) = issuer else {
        return Ok(Standing { user: None, access: Err(Denial::OtherCa) });
    };
    let name = certificate.common_name().unwrap_or_default();
    let logouts = logouts_serial(&issuer.certificate.key_id(), &name, certificate.not_after);
    let earlier = earlier_clients_serial(issuer.certificate);
    let (earlier, logouts) =
        tokio::try_join!(backend.record(namespace, &earlier), backend.record(namespace, &logouts))?;
    let access = match earlier {
        _ if !is_current(certificate) || !is_current(issuer.certificate) => Err(Denial::Expired),
        _ if logouts.is_some_and(|logouts| certificate.not_after <= logouts.not_after) => Err(Denial::LoggedOut),
        None => Err(Denial::LoggedOut),
        Some(earlier) if !earlier.is_live(now) || !issuer.is_trusted => Err(Denial::Revoked),
        Some(_) if !certificate.is_for_clients() => Err(Denial::OtherCa),
        Some(_) => Ok(Access::Full),
    };
    Ok(Standing { user: Some(format!("cert:{name}")), access })
}
