//! The CAs of one namespace, oldest first, and the files in which they are stored.
//!
//! Tiller reads no revocation list. To shut one client out, its CA is retired: Tiller stops trusting that CA, and
//! trusts instead a successor and, one by one, the certificates that are to be kept. A retired CA may go on signing
//! Tiller's own certificate, so that nobody's `ca.pem` has to change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Authority, Certificate, Profile, bundle};

pub const INDEX_FILE: &str = "generations.json";
const FORMAT: u32 = 1;

/// A namespace's CAs. It is never empty, and one of them signs Tiller's certificate.
#[derive(Clone)]
pub struct Lineage {
    generations: Vec<Generation>,
    /// The ids of keys that Tiller must never trust again, whichever backup brings them back.
    retired: BTreeSet<String>,
}

#[derive(Clone)]
struct Generation {
    authority: Authority,
    /// Until when it may sign Tiller's certificate, and so belongs in a client's `ca.pem`.
    serves_until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    /// The first is in `ca-1.crt` and `ca-1.key`, and so on.
    generations: Vec<IndexEntry>,
    retired: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct IndexEntry {
    serves_until: Option<Timestamp>,
}

/// What the certificate records say, as far as the CAs depend on it.
#[derive(Default)]
pub struct Clients {
    /// The issuer names in the live certificates, in DER.
    pub live_issuers: BTreeSet<Vec<u8>>,
    /// The key ids of the CAs that have signed one that is revoked and has not ended.
    pub revoked_issuers: BTreeSet<String>,
    /// When the last live certificate ends.
    pub last_end: Option<Timestamp>,
}

/// One CA, and what it does now.
pub struct Role<'a> {
    pub certificate: &'a Certificate,
    pub is_trusted: bool,
    pub serves_until: Option<Timestamp>,
}

impl Lineage {
    pub fn generate(name: &str, profile: &Profile, now: Timestamp) -> Result<Self> {
        Ok(Self::of(Authority::generate(name, profile, now)?))
    }

    pub fn of(authority: Authority) -> Self {
        Self { generations: vec![Generation::serving(authority)], retired: BTreeSet::new() }
    }

    pub fn from_files(files: &BTreeMap<String, Vec<u8>>) -> Result<Self> {
        let file = |name: &str| files.get(name).with_context(|| format!("{name} is missing"));
        let index: serde_json::Value =
            serde_json::from_slice(file(INDEX_FILE)?).with_context(|| format!("{INDEX_FILE} is damaged"))?;
        ensure!(index["format"] == FORMAT, "it has format {}, which needs a newer tillerguard", index["format"]);
        let index: Index = serde_json::from_value(index).with_context(|| format!("{INDEX_FILE} is damaged"))?;
        ensure!(index.generations.iter().any(|entry| entry.serves_until.is_some()), "{INDEX_FILE} lists no serving CA");
        let load = |(entry, number): (IndexEntry, u32)| {
            let authority = Authority::from_pem(file(&format!("ca-{number}.crt"))?, file(&format!("ca-{number}.key"))?);
            Ok(Generation {
                authority: authority.with_context(|| format!("ca-{number} is damaged"))?,
                serves_until: entry.serves_until,
            })
        };
        Ok(Self {
            generations: index.generations.into_iter().zip(1..).map(load).collect::<Result<_>>()?,
            retired: index.retired,
        })
    }

    pub fn to_files(&self) -> BTreeMap<String, Vec<u8>> {
        let generations =
            self.generations.iter().map(|generation| IndexEntry { serves_until: generation.serves_until }).collect();
        let index = Index { format: FORMAT, generations, retired: self.retired.clone() };
        let mut files = BTreeMap::from([(INDEX_FILE.to_owned(), serde_json::json!(index).to_string().into_bytes())]);
        for (Generation { authority, .. }, number) in self.generations.iter().zip(1..) {
            let certificates = [&authority.certificate].into_iter().chain(&authority.parents);
            files.insert(format!("ca-{number}.crt"), bundle(certificates).into_bytes());
            files.insert(format!("ca-{number}.key"), authority.key_pem.clone().into_bytes());
        }
        files
    }

    /// The CA that signs new clients.
    pub fn client_issuer(&self) -> &Authority {
        &self.generations.last().expect("a lineage is never empty").authority
    }

    /// The CA that signs Tiller's certificate: the oldest that still serves, since every client knows that one.
    pub fn server_issuer(&self) -> &Authority {
        &self.serving().next().expect("one generation serves").authority
    }

    /// What clients trust: their `ca.pem`.
    pub fn server_authorities(&self) -> Vec<&Certificate> {
        self.serving().map(|generation| &generation.authority.certificate).collect()
    }

    /// The CAs whose every client Tiller accepts.
    pub fn client_authorities(&self) -> Vec<&Certificate> {
        self.roles().filter(|role| role.is_trusted).map(|role| role.certificate).collect()
    }

    pub fn roles(&self) -> impl Iterator<Item = Role<'_>> {
        self.generations.iter().map(|generation| Role {
            certificate: &generation.authority.certificate,
            is_trusted: self.trusts(generation),
            serves_until: generation.serves_until,
        })
    }

    pub fn has_retired(&self, key_id: &str) -> bool {
        self.retired.contains(key_id)
    }

    /// Every CA in it, and those above them.
    pub fn certificates(&self) -> impl Iterator<Item = &Certificate> {
        self.generations
            .iter()
            .flat_map(|Generation { authority, .. }| [&authority.certificate].into_iter().chain(&authority.parents))
    }

    /// The end of the newest CA in a `ca.pem`. A client certificate is of no use past it.
    pub fn end(&self) -> Timestamp {
        self.newest_serving().certificate.not_after
    }

    /// Brings the CAs in line with the records and the clock. Doing so twice changes nothing more.
    pub fn settle(&mut self, clients: &Clients, profile: &Profile, now: Timestamp) -> Result<()> {
        self.retired.extend(clients.revoked_issuers.iter().cloned());
        if now >= self.renewal_due(profile) {
            self.hand_over(self.newest_serving().successor(profile, now)?, clients, profile, now);
        }
        let newest = self.generations.iter().rposition(|generation| generation.serves_until.is_some());
        for generation in self.generations.iter_mut().take(newest.unwrap_or_default()) {
            generation.serves_until = generation.serves_until.filter(|until| now < *until);
        }

        let (mut kept, mut successors): (Vec<Generation>, Vec<Generation>) = (Vec::new(), Vec::new());
        let is_usable =
            |generation: &Generation| self.trusts(generation) && now < generation.authority.certificate.not_after;
        for (index, generation) in self.generations.iter().enumerate() {
            let subject = generation.authority.certificate.subject();
            let stands_in = |other: &Generation| is_usable(other) && other.authority.certificate.subject() == subject;
            let is_issuer = index.saturating_add(1) == self.generations.len();
            let has_clients = clients.live_issuers.contains(&subject);
            // Kept clients need a trusted CA with their issuer's name, and new ones need a trusted issuer.
            let needs_successor = if is_issuer {
                !is_usable(generation)
            } else {
                has_clients && !self.generations.iter().chain(&successors).any(stands_in)
            };
            if is_usable(generation) || generation.serves_until.is_some() {
                kept.push(generation.clone());
            }
            if needs_successor {
                successors
                    .push(Generation { authority: generation.authority.successor(profile, now)?, serves_until: None });
                kept.extend(successors.last().cloned());
            }
        }
        self.generations = kept;
        Ok(())
    }

    /// Whether it is one CA, with no key retired and no renewal due, so that only a revocation would change it.
    pub fn is_as_made(&self, profile: &Profile, until: Timestamp) -> bool {
        self.generations.len() == 1 && self.retired.is_empty() && until < self.renewal_due(profile)
    }

    /// When `settle` will next have something to do by the clock alone.
    pub fn next_change(&self, profile: &Profile) -> Timestamp {
        let ends = self
            .generations
            .iter()
            .map(|generation| generation.serves_until.unwrap_or(generation.authority.certificate.not_after));
        ends.fold(self.renewal_due(profile), Timestamp::min)
    }

    /// Retires every key. Recorded clients are kept, and the old CA serves until the last of them ends.
    pub fn rotate(&mut self, clients: &Clients, profile: &Profile, now: Timestamp) -> Result<()> {
        self.retired.extend(self.generations.iter().map(|generation| generation.authority.certificate.key_id()));
        self.hand_over(self.client_issuer().successor(profile, now)?, clients, profile, now);
        self.settle(clients, profile, now)
    }

    /// Takes the place of `earlier`. Its recorded clients are kept, and no retired key comes back.
    pub fn replace(&mut self, earlier: Self, clients: &Clients) {
        let subject = |generation: &Generation| generation.authority.certificate.subject();
        let own: BTreeSet<Vec<u8>> = self.generations.iter().map(subject).collect();
        let in_use = earlier
            .generations
            .into_iter()
            .filter(|old| !own.contains(&subject(old)) && clients.live_issuers.contains(&subject(old)));
        let in_use: Vec<Generation> = in_use.map(|old| Generation { serves_until: None, ..old }).collect();
        self.retired.extend(in_use.iter().map(|old| old.authority.certificate.key_id()));
        self.generations.splice(..0, in_use);
        self.retired.extend(earlier.retired);
    }

    /// Whether this is `other`, or what revocations, rotations and renewals have made of it while its CAs still serve.
    pub fn continues(&self, other: &Self) -> bool {
        other.generations.iter().all(|Generation { authority, serves_until }| {
            let own = self.generations.iter().find(|own| own.authority.certificate == authority.certificate);
            match serves_until {
                Some(_) => own.is_some_and(|own| own.serves_until.is_some()),
                None => own.is_some() || self.has_retired(&authority.certificate.key_id()),
            }
        })
    }

    /// Whether every key of `earlier` is still in use here. The signer soon deletes one that is not.
    pub fn uses_every_key_of(&self, earlier: &Self) -> bool {
        let in_use = self.roles().filter(|role| role.is_trusted || role.serves_until.is_some());
        let in_use: BTreeSet<String> = in_use.map(|role| role.certificate.key_id()).collect();
        earlier.roles().all(|role| in_use.contains(&role.certificate.key_id()))
    }

    /// Makes `next` the newest CA. Those before it serve on for as long as a client knows no other.
    fn hand_over(&mut self, next: Authority, clients: &Clients, profile: &Profile, now: Timestamp) {
        for Generation { authority, serves_until } in &mut self.generations {
            let latest = before_end(&authority.certificate, profile.renew_before, 4);
            *serves_until = serves_until.map(|until| until.min(latest).min(clients.last_end.unwrap_or(now)));
        }
        self.generations.push(Generation::serving(next));
    }

    /// Early enough that every client who knows only the old CA has had to log in again before it stops serving.
    fn renewal_due(&self, profile: &Profile) -> Timestamp {
        let newest = &self.newest_serving().certificate;
        before_end(newest, profile.max_client_lifetime.saturating_add(profile.renew_before), 2)
    }

    fn trusts(&self, generation: &Generation) -> bool {
        !self.has_retired(&generation.authority.certificate.key_id())
    }

    fn newest_serving(&self) -> &Authority {
        &self.serving().last().expect("one generation serves").authority
    }

    fn serving(&self) -> impl Iterator<Item = &Generation> {
        self.generations.iter().filter(|generation| generation.serves_until.is_some())
    }
}

/// `margin` before a CA ends, or that part of its life if that is shorter.
fn before_end(certificate: &Certificate, margin: Duration, part: u32) -> Timestamp {
    super::earlier(certificate.not_after, margin.min(certificate.lifetime().checked_div(part).unwrap_or_default()))
}

impl Generation {
    fn serving(authority: Authority) -> Self {
        Self { serves_until: Some(authority.certificate.not_after), authority }
    }
}
