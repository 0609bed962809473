//! A record that has been taken out of Tiller's sight: a Secret with the same bytes, under a name that Tiller never
//! writes and without the label that it looks for.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Header, Medium, Pairs, ReleaseRecord};
use crate::names::FORMAT_ANNOTATION;
use crate::pki::fingerprint;

pub const ASIDE_LABEL: &str = "tillerguard.dev/set-aside";
/// The record's own metadata, as JSON that can take the place of the Secret's.
const METADATA_ANNOTATION: &str = "tillerguard.dev/record-metadata";
const KIND_ANNOTATION: &str = "tillerguard.dev/record-kind";
const FORMAT: &str = "1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Reason {
    /// Helm 3 has the release now.
    Migrated,
    /// Tiller has purged or replaced the other copy.
    Stale,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    name: String,
    namespace: String,
    labels: Pairs,
    annotations: Pairs,
}

impl Header {
    pub fn aside_reason(&self) -> Option<Reason> {
        self.label(ASIDE_LABEL).parse().ok().filter(|_| !self.is_tillers())
    }

    /// Whether this was set aside from a record with the labels that `other` has now. Tiller stamps each write in them.
    pub fn was_set_aside_from(&self, other: &Self) -> bool {
        let original = serde_json::from_str::<Metadata>(self.annotation(METADATA_ANNOTATION));
        original.is_ok_and(|original| original.name == other.name && original.labels == other.labels)
    }
}

impl ReleaseRecord {
    /// Its name depends on all that it holds, so a second run arrives at the same Secret and no other record does.
    pub fn set_aside(&self, reason: Reason) -> Result<Self> {
        let Header { medium, namespace, .. } = &self.header;
        let mut aside = self.clone().placed_in(Medium::Secret, namespace);
        let Header { name, labels, annotations, .. } = aside.header.clone();
        let metadata = serde_json::to_string(&Metadata { name, namespace: namespace.clone(), labels, annotations })?;
        let id = fingerprint(format!("{reason} {medium} {} {metadata}", self.digest()).as_bytes());

        let header = &mut aside.header;
        let stem: String = header.name.chars().take(200).collect();
        header.name = format!("{}.aside-{}", stem.trim_end_matches(['.', '-']), hex::encode(&id[..6]));
        header.labels.retain(|key, _| ["NAME", "VERSION", "STATUS"].contains(&key.as_str()));
        header.labels.insert(ASIDE_LABEL.into(), reason.to_string());
        header.annotations = [
            (FORMAT_ANNOTATION, FORMAT.into()),
            (METADATA_ANNOTATION, metadata),
            (KIND_ANNOTATION, medium.to_string()),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        Ok(aside)
    }

    /// The record that this one was made from.
    pub fn taken_back(mut self) -> Result<Self> {
        let header = &mut self.header;
        let format = header.annotation(FORMAT_ANNOTATION);
        ensure!(format == FORMAT, "{header} has format {format:?}, which needs a newer tillerguard");
        let Metadata { name, labels, annotations, .. } =
            serde_json::from_str(header.annotation(METADATA_ANNOTATION))
                .with_context(|| format!("annotation {METADATA_ANNOTATION} of {header} is damaged"))?;
        let medium = if header.annotation(KIND_ANNOTATION) == "Secret" { Medium::Secret } else { Medium::ConfigMap };
        (header.medium, header.name, header.labels, header.annotations) = (medium, name, labels, annotations);
        Ok(self)
    }
}
