//! `login`: getting a certificate, unless the one that is held will do.

pub mod check;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::cluster::Cluster;
use crate::ledger::resource::CertificateStatus;
use crate::pki::{Certificate, Identity};
use crate::plan::{Consent, Console};
use crate::steps::login::{Credentials, LoginLocation, LoginRequest, Via, helm, signer_api};

pub struct LoggedIn {
    pub certificate: Certificate,
    pub is_new: bool,
}

/// `None` after a dry run that found a new certificate to be needed.
pub async fn log_in(
    request: &LoginRequest,
    cluster: &Cluster,
    namespace: &str,
    home: &LoginLocation,
    renew: bool,
    console: &dyn Console,
    consent: Consent,
) -> Result<Option<LoggedIn>> {
    let held = home.read().await?;
    let present = held.certificate().ok();
    let preview = match signer_api::preview(cluster, namespace, present.as_ref()).await {
        // The other door is for those who lack this right, and for clusters without this API.
        Err(_) if request.via == Via::Csr => None,
        preview => Some(preview?),
    };

    let is_this_tillers = match &preview {
        Some(preview) => held.is_recognised_by(preview),
        None => home.was_written_for(namespace).await,
    };
    if is_this_tillers && !renew && is_good(&held, preview.as_ref()) {
        let current =
            Credentials { ca: preview.as_ref().map_or(held.ca.clone(), signer_api::authorities), ..held.clone() };
        if !consent.dry_run {
            home.refresh(namespace, &held, &current).await?;
        }
        return Ok(Some(LoggedIn { certificate: current.certificate()?, is_new: false }));
    }
    let question =
        format!("{home} holds another Tiller's files; another --home or --secret would keep both. Overwrite them?");
    let is_foreign = !held.is_empty() && !is_this_tillers;
    if consent.dry_run {
        request.lifetime_to_ask(cluster).await?;
        let verb = if is_foreign {
            "ask before replacing another Tiller's files in"
        } else {
            "get a certificate and write it to"
        };
        console.line(&format!("This would {verb} {home}."));
        return Ok(None);
    }
    if is_foreign && preview.is_some() && !consent.yes {
        console.confirm(&question)?;
    }

    home.check_writable(namespace).await?;
    let new = request.obtain(cluster, namespace, console).await?;
    let kept = async {
        // With no preview, only now do we know whose CA the old files hold.
        if preview.is_none() && !held.is_empty() && !held.shares_a_ca_with(&new.ca) && !consent.yes {
            console.confirm(&question)?;
        }
        home.write(namespace, &new).await
    };
    if let Err(error) = kept.await {
        new.give_up(cluster, namespace, console).await;
        return Err(error);
    }
    Ok(Some(LoggedIn { certificate: new.certificate().context("the signer's reply")?, is_new: true }))
}

/// Whether a login is whole, on record as this user's, of the kind that they would get now, not revoked, and not yet in the last third of its life.
fn is_good(held: &Credentials, preview: Option<&CertificateStatus>) -> bool {
    let is_fresh = |certificate: &Certificate| Timestamp::now() < certificate.not_after - certificate.lifetime() / 3;
    Identity::from_pem(&held.certificate, &held.key).is_ok_and(|identity| is_fresh(&identity.certificate))
        && helm::finds_a_certificate(&held.certificate)
        && preview.map_or(helm::finds_a_certificate(&held.ca), |preview| {
            let is_of_that_kind = held.certificate().is_ok_and(|held| held.is_for_viewing() == preview.view_only);
            !preview.serial.is_empty() && !preview.revoked && preview.ca.is_some() && is_of_that_kind
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{Authority, Profile, Usage};

    #[test]
    fn a_login_that_helm_cannot_read_is_replaced() {
        let (profile, now) = (Profile::default(), Timestamp::now());
        let authority = Authority::generate("team", &profile, now).unwrap();
        let identity = authority.new_identity("alice", Usage::Client, &profile, now).unwrap();
        let (certificate, ca) = (identity.certificate.pem(), authority.certificate.pem());
        let will_do = |certificate: &str, ca: &str| {
            let key = identity.key_pem.clone().into();
            is_good(&Credentials { key, certificate: certificate.into(), ca: ca.into() }, None)
        };
        assert!(will_do(&certificate, &ca));
        assert!(will_do(&certificate.replace('\n', " \r\n"), &format!("a comment\n{ca}")));
        assert!(!will_do(&format!("\u{feff}{certificate}"), &ca));
        assert!(!will_do(&certificate.replace('\n', "\r"), &ca));
        assert!(!will_do(&certificate, &format!("\u{feff}{ca}")));
    }
}
