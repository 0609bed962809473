//! The record of one revision in Helm 3 and 4: JSON, packed into a Secret.

pub mod content;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use serde_json::{Value, json};

use super::helm2::values::{self, UnreadableValues};
use super::helm2::{ChartFile, ChartMetadata, Event, Hook, Release, TestRun, Timestamp, limits};
use super::packing;
use crate::finding::{Finding, Rule};
use crate::json::{items, text};
use crate::names::is_dns_label;
use crate::yaml::YamlReader;

const SECRET_TYPE: &str = "helm.sh/release.v1";
const MAX_NAME_LENGTH: usize = 53;
/// A Secret holds 1,048,576 bytes. The rest is room for Helm, which packs the record again to change its status.
const MAX_PACKED_BYTES: usize = 1_020_000;

fn secret_name(release: &str, revision: impl std::fmt::Display) -> String {
    format!("sh.helm.release.v1.{release}.v{revision}")
}

/// Always a JSON object.
#[derive(Debug, PartialEq)]
pub struct Helm3Record(Value);

impl Helm3Record {
    /// `hooks` pairs each hook that is kept with its converted manifest.
    pub fn new(release: &Release, manifest: String, hooks: Vec<(&Hook, String)>) -> Result<Self> {
        let Release { name, namespace, version, chart, info, .. } = release;
        ensure!(
            name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_dns_label),
            "Helm 3 takes only names of at most {MAX_NAME_LENGTH} lower-case letters, digits, inner dashes and dots"
        );
        ensure!(is_dns_label(namespace), "its record names no valid namespace");
        ensure!(*version > 0, "its record has no revision number");
        let mut reader = YamlReader::default();
        let mut record = json!({"name": name, "namespace": namespace, "version": version});
        record["info"] = summary(release);
        record["info"]["notes"] = String::from_utf8_lossy(&info.state.notes).into();
        record["chart"] = json!({"metadata": chart_metadata(&chart.metadata), "lock": null, "schema": null});
        record["chart"]["metadata"]["type"] = "application".into();
        record["chart"]["templates"] = chart.templates.iter().map(file).collect();
        record["chart"]["files"] = chart.files.iter().map(file).collect();
        record["chart"]["values"] = values::defaults(chart, &mut reader)?.into();
        record["config"] = values::read(&release.config, &mut reader).context(UnreadableValues::OfRelease)?.into();
        record["manifest"] = manifest.into();
        let tests = &info.state.last_tests.results;
        record["hooks"] = hooks.into_iter().map(|(old, manifest)| hook(old, &manifest, tests)).collect();
        Ok(Self(record))
    }

    /// Reads the record in a Secret, as the API gives it.
    pub fn of_secret(secret: &Value) -> Result<Self> {
        let packed = BASE64_STANDARD.decode(text(&secret["data"]["release"])).context("its record is not base64")?;
        let json = packing::unpack(&packed)?;
        limits::check_json(&json)?;
        let record = serde_json::from_slice::<Value>(&json).ok();
        record.filter(|record| record["name"].is_string()).map(Self).context("its record is not a Helm 3 release")
    }

    /// Adds a note if chart files had to go for room. Neither an upgrade nor a rollback reads them.
    pub fn into_secret(mut self, notes: &mut Vec<Finding>) -> Result<Value> {
        let (name, revision) = (text(&self.0["name"]).to_owned(), self.revision());
        let mut packed = self.pack();
        for (part, loss) in [("files", "other files than templates"), ("templates", "templates")] {
            if packed.is_none() && !items(&self.0["chart"][part]).is_empty() {
                self.0["chart"][part] = json!([]);
                let message = format!("it is too large for a Secret, so the chart's stored {loss} are left out");
                let fix = "upgrades and rollbacks don't need them; `releases chart` saves them";
                notes.push(Finding::warning(Rule::TooLarge, format!("revision {revision}"), message, fix));
                packed = self.pack();
            }
        }
        let Some(packed) = packed else {
            bail!("even without the chart's files, its record is too large for a Secret, which holds 1 MiB");
        };
        let deployed = text(&self.0["info"]["last_deployed"]).parse::<jiff::Timestamp>().unwrap_or_default();
        let labels = json!({
            "owner": "helm", "name": name, "version": revision.to_string(), "status": self.status(),
            "createdAt": deployed.as_second().to_string(),
        });
        let mut secret = json!({
            "apiVersion": "v1", "kind": "Secret", "type": SECRET_TYPE,
            "metadata": {"name": secret_name(&name, revision), "namespace": self.0["namespace"], "labels": labels},
        });
        secret["data"]["release"] = BASE64_STANDARD.encode(packed).into();
        Ok(secret)
    }

    /// Returns as much of the record as a `Screen` reads. Each hook's path is its position in the record.
    pub fn to_screen(&self, namespace: &str) -> Release {
        let hooks = items(&self.0["hooks"]).iter().enumerate().map(|(position, hook)| {
            let events = items(&hook["events"]).iter().map(|event| text(event).parse().unwrap_or(Event::Unknown));
            let [name, manifest] = ["name", "manifest"].map(|field| text(&hook[field]).to_owned());
            Hook {
                name,
                manifest,
                path: position.to_string(),
                events: events.map(i32::from).collect(),
                ..<_>::default()
            }
        });
        let [name, manifest] = ["name", "manifest"].map(|field| text(&self.0[field]).to_owned());
        Release { name, manifest, namespace: namespace.to_owned(), hooks: hooks.collect(), ..<_>::default() }
    }

    /// The record with the manifest and the hooks that a `Screen` has left of `to_screen`.
    pub fn screened_to(mut self, screened: &Release) -> Self {
        let kept = screened.hooks.iter().filter_map(|hook| {
            let mut stored = self.0["hooks"].get(hook.path.parse::<usize>().ok()?)?.as_object()?.clone();
            stored.insert("events".into(), hook.events().map(<&str>::from).collect());
            Some(Value::Object(stored))
        });
        self.0["hooks"] = kept.collect();
        self.0["manifest"] = screened.manifest.as_str().into();
        self
    }

    /// The top chart's, each with its path. A record holds no subchart.
    pub fn templates(&self) -> Vec<(&str, Vec<u8>)> {
        let content = |file: &Value| BASE64_STANDARD.decode(text(&file["data"])).unwrap_or_default();
        items(&self.0["chart"]["templates"]).iter().map(|file| (text(&file["name"]), content(file))).collect()
    }

    /// The chart's defaults, and the values that the release was given.
    pub fn values(&self) -> [&Value; 2] {
        [&self.0["chart"]["values"], &self.0["config"]]
    }

    pub fn manifest(&self) -> &str {
        text(&self.0["manifest"])
    }

    pub fn status(&self) -> &str {
        text(&self.0["info"]["status"])
    }

    /// The revision that this one restores, if a rollback made it.
    pub fn rolled_back_to(&self) -> Option<u32> {
        text(&self.0["info"]["description"]).strip_prefix("Rollback to ")?.parse().ok()
    }

    pub fn last_deployed(&self) -> Option<jiff::Timestamp> {
        text(&self.0["info"]["last_deployed"]).parse().ok()
    }

    pub fn revision(&self) -> i64 {
        self.0["version"].as_i64().unwrap_or_default()
    }

    /// Whether this was converted from that very revision, whatever Helm has done to its status since.
    /// It compares only what no cluster has a say in, and what stays the same when Helm writes the record again.
    pub fn is_revision(&self, release: &Release) -> bool {
        let own = &self.0;
        let config = values::read(&release.config, &mut YamlReader::default()).map(Value::from);
        own["name"] == release.name
            && own["version"] == release.version
            && self.has_chart_of(release)
            && self.has_time("first_deployed", release.info.first_deployed)
            && self.has_time("last_deployed", release.info.last_deployed)
            && config.is_ok_and(|config| {
                is_same(&config, &own["config"]) || (config == json!({}) && own["config"].is_null())
            })
    }

    /// By the chart's name and version.
    pub fn has_chart_of(&self, release: &Release) -> bool {
        let (own, chart) = (&self.0["chart"]["metadata"], &release.chart.metadata);
        text(&own["name"]) == chart.name && text(&own["version"]) == chart.version
    }

    /// Whether both descend from one install, whatever either Helm has done since.
    pub fn has_origin_of(&self, release: &Release) -> bool {
        self.has_time("first_deployed", release.info.first_deployed)
    }

    /// Whether it is that revision, and Helm has neither superseded nor uninstalled it.
    pub fn is_untouched_copy_of(&self, release: &Release) -> bool {
        let summary = summary(release);
        self.is_revision(release)
            && ["status", "description"].iter().all(|key| text(&self.0["info"][key]) == text(&summary[key]))
            && self.has_time("deleted", release.info.deleted)
    }

    fn has_time(&self, key: &str, expected: Option<Timestamp>) -> bool {
        text(&self.0["info"][key]).parse().ok().filter(|time: &jiff::Timestamp| time.as_second() > 0) == time(expected)
    }

    /// `None` if it does not fit. Few records need the slow, tight packing.
    fn pack(&self) -> Option<String> {
        let json = packing::to_json(&self.0).filter(|json| limits::check_json(json).is_ok())?;
        let mut attempts =
            [Compression::fast(), Compression::best()].into_iter().map(|level| packing::pack(&json, level));
        attempts.find(|packed| packed.len() <= MAX_PACKED_BYTES)
    }
}

/// Without the empty fields, as in `Chart.yaml`.
pub fn chart_metadata(metadata: &ChartMetadata) -> Value {
    let mut fields = json!(metadata);
    if metadata.api_version.is_empty() {
        fields["apiVersion"] = "v1".into();
    }
    without_empty(fields)
}

fn summary(release: &Release) -> Value {
    let status = release.status().helm3_name();
    let info = &release.info;
    without_empty(json!({
        "first_deployed": time(info.first_deployed), "last_deployed": time(info.last_deployed),
        "deleted": time(info.deleted), "description": String::from_utf8_lossy(&info.description), "status": status,
    }))
}

fn hook(hook: &Hook, manifest: &str, tests: &[TestRun]) -> Value {
    let last_run = tests.iter().find(|run| run.name == hook.name).map_or(json!({"phase": ""}), |run| {
        let phase: &str = run.status().into();
        without_empty(
            json!({"started_at": time(run.started_at), "completed_at": time(run.completed_at), "phase": phase}),
        )
    });
    without_empty(json!({
        "name": hook.name, "kind": hook.kind, "path": hook.path, "manifest": manifest, "weight": hook.weight,
        "events": hook.events().map(<&str>::from).collect::<Value>(), "last_run": last_run,
        "delete_policies": hook.delete_policies().map(<&str>::from).collect::<Value>(),
    }))
}

fn file(file: &ChartFile) -> Value {
    Value::from_iter([("name", file.name.clone()), ("data", BASE64_STANDARD.encode(&file.data))])
}

/// `None` for "never".
fn time(time: Option<Timestamp>) -> Option<jiff::Timestamp> {
    let Timestamp { seconds, nanos } = time.filter(|time| time.seconds > 0)?;
    jiff::Timestamp::new(seconds, nanos).ok()
}

fn without_empty(mut object: Value) -> Value {
    let empty = [Value::Null, json!(""), json!(false), json!([]), json!({})];
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !empty.contains(field)));
    object
}

/// Helm holds each number as a float, so a long integer comes back rounded.
fn is_same(ours: &Value, helms: &Value) -> bool {
    match (ours, helms) {
        (Value::Object(ours), Value::Object(helms)) => {
            ours.len() == helms.len()
                && ours.iter().all(|(key, ours)| helms.get(key).is_some_and(|helms| is_same(ours, helms)))
        }
        (Value::Array(ours), Value::Array(helms)) => {
            ours.len() == helms.len() && ours.iter().zip(helms).all(|(ours, helms)| is_same(ours, helms))
        }
        (Value::Number(ours), Value::Number(helms)) => {
            let (ours, helms) = (ours.as_f64().unwrap_or_default(), helms.as_f64().unwrap_or_default());
            (ours - helms).abs() <= ours.abs() * 4.0 * f64::EPSILON
        }
        _ => ours == helms,
    }
}
