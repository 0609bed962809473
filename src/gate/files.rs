//! The pod's own key, and the certificate that the gate shows to Helm.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::names::TLS_SECRET;
use crate::pki::Identity;
use crate::server::CertificateSlot;
use crate::text::explain;

const RELOAD_EVERY: Duration = Duration::from_secs(2);

/// Keeps a key that is there, since an init container may run again.
pub fn make_key(file: &Path) -> Result<()> {
    let make = || -> Result<()> {
        let identity = Identity::self_signed("tillerguard gate")?;
        let mut staged = NamedTempFile::new_in(std::path::absolute(file)?.parent().context("it is no file")?)?;
        staged.write_all((identity.certificate.pem() + &identity.key_pem).as_bytes())?;
        // Tiller runs as another user, and only it and the gate mount this volume.
        staged.as_file().set_permissions(Permissions::from_mode(0o444))?;
        Ok(staged.persist(file).map(drop)?)
    };
    read_key(file).map(drop).or_else(|_| make()).with_context(|| format!("could not write {}", file.display()))
}

pub fn read_key(file: &Path) -> Result<Identity> {
    let read = || fs::read(file).map_err(Into::into).and_then(|pem| Identity::from_pem(&pem, &pem));
    read().with_context(|| format!("the pod's key in {} can't be used; gate --make-key writes it", file.display()))
}

pub fn serving_certificate(folder: &Path) -> Result<Arc<CertificateSlot>> {
    let load = || -> Result<_> {
        let (chain, key) = read_pair(folder)?;
        let slot = CertificateSlot::new(&Identity::from_pem(&chain, &key)?)?;
        slot.replace_with_chain(&chain, &key).map(|()| slot)
    };
    load().with_context(|| {
        format!("the certificate in {} can't be used; mount Secret {TLS_SECRET} there", folder.display())
    })
}

/// Follows the kubelet's updates of the Secret, so that no renewal or rotation needs a restart. Never returns.
pub async fn keep_reloading(folder: PathBuf, slot: Arc<CertificateSlot>) {
    let mut seen = None;
    loop {
        tokio::time::sleep(RELOAD_EVERY).await;
        let Some(pair) = read_pair(&folder).ok().filter(|pair| seen.as_ref() != Some(pair)) else { continue };
        match slot.replace_with_chain(&pair.0, &pair.1) {
            Ok(()) if seen.is_none() => {}
            Ok(()) => tracing::info!("loaded a new serving certificate"),
            Err(error) => tracing::warn!(error = explain(&error), "keeping the present serving certificate"),
        }
        seen = Some(pair);
    }
}

fn read_pair(folder: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    Ok((fs::read(folder.join("tls.crt"))?, fs::read(folder.join("tls.key"))?))
}
