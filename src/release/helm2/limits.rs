//! Limits on what a record holds. Gzip packs 30 MiB into 40 KB, so the size of a stored record bounds nothing.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Release, StoredChart};
use crate::json::items;
use crate::release::manifest::{MAX_DOCUMENTS, count_documents, kind_of};
use crate::release::removed::{CRD, WEBHOOKS};
use crate::yaml::size_in_memory;

/// Names are repeated in findings and in tables.
const MAX_NAME_BYTES: usize = 512;
const MAX_TEST_RESULTS: usize = 1000;
const MAX_HOOK_SETTINGS: usize = 100;
const MAX_CONVERSION_BYTES: usize = 64 << 20;
/// About what the defaults and the note of one converted CRD version or webhook take in memory.
const BYTES_PER_ENTRY: usize = 3000;
const MAX_JSON_VALUES: usize = 1_000_000;

/// Refuses a decoded Helm 2 record before any of its YAML is parsed.
pub fn check_release(release: &Release) -> Result<()> {
    let manifests = release.hooks.iter().map(|hook| &hook.manifest).chain([&release.manifest]);
    ensure!(
        manifests.map(|manifest| count_documents(manifest)).sum::<usize>() <= MAX_DOCUMENTS,
        "its manifest and hooks hold more than {MAX_DOCUMENTS} YAML documents"
    );
    ensure!(
        release.info.state.last_tests.results.len() <= MAX_TEST_RESULTS,
        "its record holds more than {MAX_TEST_RESULTS} test results"
    );
    ensure!(
        release.hooks.iter().all(|hook| hook.events.len() + hook.delete_policies.len() <= MAX_HOOK_SETTINGS),
        "one of its hooks has more than {MAX_HOOK_SETTINGS} events and delete policies"
    );
    let chart = &release.chart;
    let lengths = [release.name.len(), release.namespace.len(), chart.metadata.version.len(), longest_path(chart)];
    ensure!(
        lengths.iter().all(|length| *length <= MAX_NAME_BYTES),
        "its name, its namespace, or a chart's name or version is longer than {MAX_NAME_BYTES} bytes"
    );
    Ok(())
}

/// The length of the chart's name and those of the subcharts below it, along the longest path.
fn longest_path(chart: &StoredChart) -> usize {
    chart.metadata.name.len() + chart.subcharts.iter().map(longest_path).max().unwrap_or(0)
}

/// Refuses objects whose conversion would multiply them: a CRD's schema is copied into each of its versions, and each
/// webhook gets defaults and a note that names its configuration.
pub fn check_conversion<'a>(objects: impl Iterator<Item = &'a Value>) -> Result<()> {
    let mut added: usize = 0;
    for object in objects {
        let spec = &object["spec"];
        let (copies, shared) = match kind_of(object) {
            CRD => (
                items(&spec["versions"]).len().saturating_sub(1),
                vec![&spec["validation"], &spec["subresources"], &spec["additionalPrinterColumns"]],
            ),
            kind if WEBHOOKS.contains(&kind) => (items(&object["webhooks"]).len(), vec![&object["metadata"]["name"]]),
            _ => continue,
        };
        let each = BYTES_PER_ENTRY + shared.into_iter().map(size_in_memory).sum::<usize>();
        added = added.saturating_add(copies.saturating_mul(each));
    }
    ensure!(
        added <= MAX_CONVERSION_BYTES,
        "converting its CRDs' versions and its webhooks would add more than {} MiB",
        MAX_CONVERSION_BYTES >> 20
    );
    Ok(())
}

/// Refuses the JSON of a Helm 3 record before it is parsed, where `0,` would take 72 bytes.
pub fn check_json(json: &[u8]) -> Result<()> {
    let (mut values, mut is_in_string, mut is_escaped) = (0, false, false);
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b',' | b':' | b'[' | b'{' if !is_in_string => values += 1,
            _ => {}
        }
        ensure!(values <= MAX_JSON_VALUES, "its record holds more than {MAX_JSON_VALUES} keys and values");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    use super::*;
    use crate::release::convert::revision::{Converted, Revision};
    use crate::release::helm2::{Hook, TestRun};
    use crate::release::helm3::Helm3Record;
    use crate::release::packing;
    use crate::release::testing::{live, release, today};

    fn convert(release: &Release) -> Result<Converted> {
        Revision::read(Release::unpack(release.pack().as_bytes())?).convert(&today(), &live(""))
    }

    fn refusal(release: &Release) -> String {
        format!("{:#}", convert(release).err().unwrap())
    }

    fn changed(change: impl Fn(&mut Release)) -> Release {
        let mut release = release("");
        change(&mut release);
        release
    }

    fn hook(manifest: &str) -> Hook {
        Hook { manifest: manifest.into(), ..Hook::default() }
    }

    fn definition(versions: usize, properties: usize) -> String {
        let property = |index| (format!("p{index}"), json!({"type": "string", "description": "words ".repeat(40)}));
        let schema = json!({"type": "object", "properties": (0..properties).map(property).collect::<Value>()});
        let versions: Value = (0..versions).map(|index| json!({"name": format!("v{index}")})).collect();
        let spec = json!({"versions": versions, "validation": {"openAPIV3Schema": schema}});
        json!({"apiVersion": "apiextensions.k8s.io/v1beta1", "kind": CRD, "spec": spec}).to_string()
    }

    #[test]
    fn counts_the_documents_of_the_manifest_and_the_hooks_together() {
        let mut release = release(&"\n---".repeat(MAX_DOCUMENTS - 101));
        release.hooks = vec![hook("a: b\n---\nc: d"); 50];
        assert!(convert(&release).is_ok());
        release.hooks.push(hook(""));
        assert_eq!(refusal(&release), "its manifest and hooks hold more than 20000 YAML documents");
    }

    #[test]
    fn refuses_countless_small_parts_and_long_names() {
        let mut chart = StoredChart::default();
        chart.metadata.name = "a".repeat(300);
        let nested = StoredChart { subcharts: vec![chart.clone()], ..chart };
        let with_events = |count| changed(|release| release.hooks = vec![Hook { events: vec![1; count], ..hook("") }]);
        let webhooks = json!({
            "apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": WEBHOOKS[0],
            "metadata": {"name": "a".repeat(100_000)}, "webhooks": vec![json!({}); 1000],
        });
        for (release, expected) in [
            (with_events(101), "more than 100 events"),
            (with_events(200_000), "more than 100000 files, hooks and other parts"),
            (
                changed(|release| release.info.state.last_tests.results = vec![TestRun::default(); 1001]),
                "1000 test results",
            ),
            (changed(|release| release.namespace = "a".repeat(513)), "longer than 512 bytes"),
            (changed(|release| release.chart.metadata.version = "1".repeat(513)), "longer than 512 bytes"),
            (changed(|release| release.chart.subcharts = vec![nested.clone()]), "longer than 512 bytes"),
            (release(&definition(1000, 1000)), "would add more than 64 MiB"),
            (release(&webhooks.to_string()), "would add more than 64 MiB"),
        ] {
            let refusal = refusal(&release);
            assert!(refusal.contains(expected), "{refusal}");
        }
    }

    #[test]
    fn the_values_of_all_subcharts_share_one_limit() {
        let mut chart = StoredChart::default();
        chart.values.raw = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(20)).into();
        let refusal = refusal(&changed(|release| release.chart.subcharts = vec![chart.clone(); 4]));
        assert!(refusal.contains("past the limit of 64 MiB"), "{refusal}");
    }

    #[test]
    fn countless_faults_make_a_few_short_notes() {
        let manifest = format!("# Source: {}\n[\n{}", "é".repeat(100_000), "---\n[\n".repeat(999));
        let notes = convert(&release(&manifest)).unwrap().notes;
        assert_eq!(notes.len(), 11);
        assert!(notes.iter().all(|note| note.message.chars().count() < 500));
        assert!(notes[10].message.contains("990 more documents"), "{}", notes[10]);
    }

    #[test]
    fn a_large_chart_is_converted_and_read_back() {
        let services = "---\n# Source: a.yaml\napiVersion: v1\nkind: Service\nmetadata: {name: a}\n".repeat(5000);
        let manifest = format!("{}\n{services}", definition(2, 10_000));
        assert!(manifest.len() > 3 << 20);
        let converted = convert(&release(&manifest)).unwrap();
        assert_eq!(converted.notes, []);
        assert_eq!(Helm3Record::of_secret(&converted.secret).unwrap().revision(), 7);
    }

    #[test]
    fn a_helm_3_record_is_limited_in_values_but_not_in_the_commas_of_its_texts() {
        let read = |config: &str| {
            let packed =
                packing::pack(format!(r#"{{"name":"a","config":{config}}}"#).as_bytes(), flate2::Compression::fast());
            Helm3Record::of_secret(&json!({"data": {"release": BASE64_STANDARD.encode(packed)}}))
        };
        let zeros = "0,".repeat(MAX_JSON_VALUES);
        assert!(read(&format!(r#""\"{zeros}""#)).is_ok());
        let refusal = read(&format!(r#"["\\",{zeros}0]"#)).unwrap_err();
        assert_eq!(refusal.to_string(), "its record holds more than 1000000 keys and values");
    }
}
