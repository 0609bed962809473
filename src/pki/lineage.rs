//! The CAs of one namespace, oldest first, and the files in which they are stored.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Authority, Certificate, Profile};

const INDEX_FILE: &str = "generations.json";
const FORMAT: u32 = 1;

/// Never empty, and one of its generations serves.
#[derive(Clone)]
pub struct Lineage {
    generations: Vec<Generation>,
}

#[derive(Clone)]
struct Generation {
    authority: Authority,
    role: Role,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Role {
    /// Names its files: `ca-1.crt` and `ca-1.key`.
    number: u32,
    /// Whether Tiller accepts every client that it signed.
    trusted: bool,
    /// Until when it may sign Tiller's certificate, and so belongs in a client's `ca.pem`.
    serves_until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    generations: Vec<Role>,
}

impl Lineage {
    pub fn generate(name: &str, profile: &Profile, now: Timestamp) -> Result<Self> {
        let authority = Authority::generate(name, profile, now)?;
        let role = Role { number: 1, trusted: true, serves_until: Some(authority.certificate.not_after) };
        Ok(Self { generations: vec![Generation { authority, role }] })
    }

    pub fn from_files(files: &BTreeMap<String, Vec<u8>>) -> Result<Self> {
        let file = |name: &str| files.get(name).with_context(|| format!("{name} is missing"));
        let index: Index =
            serde_json::from_slice(file(INDEX_FILE)?).with_context(|| format!("{INDEX_FILE} is damaged"))?;
        ensure!(index.format == FORMAT, "it has format {}, which needs a newer tillerguard", index.format);
        ensure!(index.generations.iter().any(|role| role.serves_until.is_some()), "{INDEX_FILE} lists no serving CA");
        let load = |role: Role| {
            let stem = format!("ca-{}", role.number);
            let authority = Authority::from_pem(file(&format!("{stem}.crt"))?, file(&format!("{stem}.key"))?);
            Ok(Generation { authority: authority.with_context(|| format!("{stem} is damaged"))?, role })
        };
        Ok(Self { generations: index.generations.into_iter().map(load).collect::<Result<_>>()? })
    }

    pub fn to_files(&self) -> BTreeMap<String, Vec<u8>> {
        let index = Index { format: FORMAT, generations: self.generations.iter().map(|g| g.role.clone()).collect() };
        let mut files = BTreeMap::from([(INDEX_FILE.to_owned(), serde_json::json!(index).to_string().into_bytes())]);
        for Generation { authority, role } in &self.generations {
            files.insert(format!("ca-{}.crt", role.number), authority.certificate.pem().into_bytes());
            files.insert(format!("ca-{}.key", role.number), authority.key_pem().into_bytes());
        }
        files
    }

    /// The CA that signs new clients.
    pub fn client_issuer(&self) -> &Authority {
        &self.generations.last().expect("a lineage is never empty").authority
    }

    /// The CA that signs Tiller's certificate: the oldest that still serves, since every client knows that one.
    pub fn server_issuer(&self) -> &Authority {
        self.serving().next().expect("one generation serves")
    }

    /// What clients trust: their `ca.pem`.
    pub fn server_authorities(&self) -> Vec<&Certificate> {
        self.serving().map(|authority| &authority.certificate).collect()
    }

    /// The CAs whose every client Tiller accepts.
    pub fn client_authorities(&self) -> Vec<&Certificate> {
        self.generations.iter().filter(|g| g.role.trusted).map(|g| &g.authority.certificate).collect()
    }

    fn serving(&self) -> impl Iterator<Item = &Authority> {
        self.generations.iter().filter(|g| g.role.serves_until.is_some()).map(|g| &g.authority)
    }
}
