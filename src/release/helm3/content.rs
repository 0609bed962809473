//! The parts of a Helm 3 or 4 record that an upgrade goes by.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::json::text;
use crate::release::helm2::limits;
use crate::release::manifest::Manifest;
use crate::release::packing;
use crate::yaml::YamlReader;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct HelmRecord {
    pub manifest: String,
    pub config: Value,
    hooks: Option<Vec<Hook>>,
    apply_method: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub manifest: String,
    /// That of its template, after the chart's name.
    pub path: String,
    name: String,
    weight: i64,
    events: Option<Vec<String>>,
    delete_policies: Option<Vec<String>>,
}

impl HelmRecord {
    /// Reads the record in a Secret, as the API gives it.
    pub fn of_secret(secret: &Value) -> Result<Self> {
        Self::unpack(&BASE64_STANDARD.decode(text(&secret["data"]["release"])).context("its record is not base64")?)
    }

    pub fn unpack(packed: &[u8]) -> Result<Self> {
        let json = packing::unpack(packed)?;
        limits::check_json(&json)?;
        serde_json::from_slice(&json).ok().context("its record is not a Helm 3 release")
    }

    pub fn objects(&self) -> Vec<Value> {
        objects_of(&self.manifest)
    }

    pub fn hooks(&self) -> &[Hook] {
        self.hooks.as_deref().unwrap_or_default()
    }

    /// Returns the event's hooks in the order in which Helm runs them.
    pub fn hooks_of(&self, event: &str) -> Vec<&Hook> {
        let mut hooks: Vec<&Hook> = self.hooks().iter().collect();
        hooks.retain(|hook| hook.events.iter().flatten().any(|own| own == event));
        hooks.sort_by_key(|hook| (hook.weight, &hook.name));
        hooks
    }

    pub fn is_applied_server_side(&self) -> bool {
        self.apply_method == "ssa"
    }
}

impl Hook {
    pub fn has_delete_policy(&self, policy: &str) -> bool {
        match self.delete_policies.as_deref().unwrap_or_default() {
            [] => policy == "before-hook-creation",
            policies => policies.iter().any(|own| own == policy),
        }
    }
}

pub fn objects_of(manifest: &str) -> Vec<Value> {
    Manifest::read(manifest, &mut YamlReader::default()).objects().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_too_many_values_is_refused_before_it_is_parsed() {
        let unpack = |count: usize| {
            let json = format!(r#"{{"config":[{}0]}}"#, "0,".repeat(count));
            HelmRecord::unpack(packing::pack(json.as_bytes(), flate2::Compression::fast()).as_bytes())
        };
        assert!(unpack(1000).is_ok());
        assert!(unpack(1_000_000).err().unwrap().to_string().contains("more than 1000000 keys and values"));
    }
}
