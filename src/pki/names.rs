//! Writing a CA's name into a certificate byte for byte.
//!
//! rcgen holds one value for each attribute of a name, so it would misspell a CA with two OUs and break the chain.

use anyhow::{Context, Result};
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};

use super::Certificate;

/// A position in a `TBSCertificate`.
#[derive(Clone, Copy)]
pub enum NameField {
    Issuer = 3,
    Subject = 5,
}

/// Signs rcgen's draft again, with `name` in each of `fields`.
pub fn sign(draft: &[u8], fields: &[NameField], name: &[u8], key: &KeyPair) -> Result<Certificate> {
    let [body, algorithm, _] = split(draft)?.try_into().ok().context("a certificate has three parts")?;
    let mut body = split(&body)?;
    for field in fields {
        name.clone_into(body.get_mut(*field as usize).context("a certificate has both names")?);
    }
    let body = join(&body);
    let signature = key.sign(&body)?;
    let signature =
        yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len().saturating_mul(8)));
    Certificate::from_der(join(&[body, algorithm, signature]))
}

#[expect(clippy::redundant_closure_for_method_calls, reason = "the method is not general over its lifetimes")]
fn split(sequence: &[u8]) -> Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der()))
        .ok()
        .context("not a DER sequence")
}

fn join(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(|list| list.next().write_der(&items.concat())))
}

/// Lets rcgen lay out a certificate for a key without spending a signature on it.
pub struct Unsigned<'a>(pub &'a KeyPair);

impl PublicKeyData for Unsigned<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Unsigned<'_> {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}
