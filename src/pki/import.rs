//! Finding a CA among the files or Secret keys that someone hands us, whatever their names.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};

use super::authority::read_key;
use super::{Authority, Certificate, Profile, Usage, bundle};

/// The one CA in `text` whose key is there too, with the chain above it.
pub fn find_authority(text: &str, now: Timestamp) -> Result<Authority> {
    let certificates = Certificate::all_from_pem(text)?;
    let mut keys = pem::parse_many(text).context("the PEM text is damaged")?;
    keys.retain(|block| block.tag().ends_with("PRIVATE KEY"));
    let is_encrypted = |key: &Pem| key.tag().starts_with("ENCRYPTED") || key.headers().get("DEK-Info").is_some();
    ensure!(
        !keys.iter().any(is_encrypted),
        "the key is encrypted: decrypt it with `openssl pkey`, and pipe that to --key -"
    );
    ensure!(!keys.is_empty(), "there is no private key in PEM form");
    ensure!(!certificates.is_empty(), "there is no certificate in PEM form");

    let mut pairs: Vec<(&Certificate, String)> = Vec::new();
    for key in keys {
        let key = pem::encode_config(&key, EncodeConfig::new().set_line_ending(LineEnding::LF));
        let pair = read_key(key.as_bytes())?;
        // A CA that was issued again under the same key is there twice.
        let matching =
            certificates.iter().filter(|certificate| certificate.has_key(&pair)).max_by_key(|found| found.not_after);
        pairs.extend(matching.filter(|found| pairs.iter().all(|(known, _)| known != found)).map(|found| (found, key)));
    }
    // A Secret may hold a server's pair beside the CA's.
    if pairs.iter().any(|(certificate, _)| certificate.parsed().is_ca()) {
        pairs.retain(|(certificate, _)| certificate.parsed().is_ca());
    }
    let (certificate, key) = match pairs.as_slice() {
        [] => bail!("the key does not match the certificate"),
        [pair] => pair,
        _ => bail!("there are several certificates with their keys: give only the CA's"),
    };

    let mut chain = vec![*certificate];
    while let Some(parent) = certificates
        .iter()
        .find(|other| !chain.contains(other) && chain.last().is_some_and(|last| last.is_issued_by(other)))
    {
        chain.push(parent);
    }
    let authority = Authority::from_pem(bundle(chain).as_bytes(), key.as_bytes())?;
    check_fitness(&authority, now)?;
    Ok(authority)
}

fn check_fitness(authority: &Authority, now: Timestamp) -> Result<()> {
    let Certificate { not_before, not_after, .. } = authority.certificate;
    ensure!(now < not_after, "the CA expired at {not_after}");
    ensure!(not_before <= now, "the CA is not valid before {not_before}");
    let parsed = authority.certificate.parsed();
    ensure!(
        parsed.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign()),
        "the CA's key usage does not let it sign certificates"
    );
    let covers_both = parsed
        .extended_key_usage()?
        .is_none_or(|usage| usage.value.any || (usage.value.client_auth && usage.value.server_auth));
    ensure!(covers_both, "the CA's extended key usage must cover both serverAuth and clientAuth");
    let profile = Profile::default();
    let names = profile.tiller_names("trial");
    let trial = authority.new_identity("tiller", Usage::Server { names: &names }, &profile, now)?;
    ensure!(
        trial.serves(&names, [&authority.certificate], now),
        "the CA can't vouch for Tiller's names, such as 127.0.0.1: does it have name constraints?"
    );
    Ok(())
}
