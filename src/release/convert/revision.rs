//! One Helm 2 revision with its manifests parsed, and its conversion.

use anyhow::Result;
use serde_json::Value;

use super::bodies;
use super::destination::{Destination, LiveObjects};
use crate::finding::{Finding, Fix, Rule};
use crate::release::helm2::{Hook, Release, limits};
use crate::release::helm3::Helm3Record;
use crate::release::manifest::Manifest;
use crate::release::served::Served;
use crate::yaml::YamlReader;

const FAULTS_SHOWN: usize = 10;

pub struct Revision {
    pub release: Release,
    pub manifest: Manifest,
    /// In the order of the release's hooks.
    hooks: Vec<Manifest>,
}

pub struct Converted {
    /// The Helm 3 record, ready to be created.
    pub secret: Value,
    /// What could not be carried over as it was.
    pub notes: Vec<Finding>,
}

impl Revision {
    pub fn read(release: Release) -> Self {
        let mut reader = YamlReader::default();
        let manifest = Manifest::read(&release.manifest, &mut reader);
        let hooks = release.hooks.iter().map(|hook| Manifest::read(&hook.manifest, &mut reader)).collect();
        Self { release, manifest, hooks }
    }

    pub fn hooks(&self) -> impl Iterator<Item = (&Hook, &Manifest)> {
        self.release.hooks.iter().zip(&self.hooks)
    }

    /// The manifest and those of the hooks.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        [&self.manifest].into_iter().chain(&self.hooks)
    }

    pub fn destination<'a>(&'a self, served: &'a Served, live: &'a LiveObjects) -> Destination<'a> {
        Destination { served, live, namespace: &self.release.namespace }
    }

    /// The same input gives the same bytes.
    pub fn convert(&self, served: &Served, live: &LiveObjects) -> Result<Converted> {
        let destination = self.destination(served, live);
        let outdated = |object: &&Value| bodies::needs_live_object(object, served);
        limits::check_conversion(self.manifests().flat_map(Manifest::objects).filter(outdated))?;
        let mut notes = self.unreadable_documents();
        let manifest = bodies::convert_all(&self.manifest, destination, &mut notes);
        let hooks = self.hooks().map(|(hook, manifest)| (hook, bodies::convert_all(manifest, destination, &mut notes)));
        let hooks = hooks.filter(|(old, manifest)| !manifest.trim().is_empty() || *manifest == old.manifest).collect();
        let secret = Helm3Record::new(&self.release, manifest, hooks)?.into_secret(&mut notes)?;
        Ok(Converted { secret, notes })
    }

    /// A note for each of the first few, and one for all the others.
    fn unreadable_documents(&self) -> Vec<Finding> {
        let note = |message| {
            Finding::warning(
                Rule::UnreadableDocument,
                format!("revision {}", self.release.version),
                message,
                Fix::default(),
            )
        };
        let mut faults = self.manifests().flat_map(Manifest::faults);
        let shown = faults.by_ref().take(FAULTS_SHOWN);
        let mut notes: Vec<_> =
            shown.map(|fault| note(format!("kept as it is, since it can't be read: {fault}"))).collect();
        if let more @ 1.. = faults.count() {
            notes.push(note(format!("{more} more documents can't be read, and are kept as they are")));
        }
        notes
    }
}
