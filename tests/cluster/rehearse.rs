//! `rehearse`, with real Helm 3 and 4.

mod effects;
mod escalation;
mod read_only;
mod unanswered;
mod values;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::conversion::stored::{DEPLOYED, Stored, StoredChart};
use crate::lab::{create, get, kubectl, new_namespace};
use crate::support::{Output, Run, program, tillerguard};

/// A namespace that holds both Tiller's records and the releases, and one Helm.
pub struct Scene {
    pub namespace: String,
    pub helm: String,
    pub home: TempDir,
}

impl Scene {
    pub fn new(name: &str, major: u32) -> Self {
        let helm = program("tests/lab/helm", &major.to_string()).run().ok().stdout.trim().to_owned();
        let namespace = new_namespace(&format!("{name}-{major}")).to_owned();
        let scene = Self { namespace, helm, home: tempfile::tempdir().unwrap() };
        fs::create_dir(scene.temporary()).unwrap();
        if major == 4 {
            let plugin = json!({
                "apiVersion": "v1", "type": "postrenderer/v1", "name": "tillerguard", "version": "1.0.0",
                "runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": "tillerguard"}]},
            });
            scene.write("plugins/tillerguard/plugin.yaml", &plugin.to_string());
        }
        scene
    }

    /// As Tiller would. In the template, `«old¦new»` stands for what Tiller rendered and for what the chart says.
    pub fn install(&self, name: &str, values: &str, template: &str) {
        let side = |index: usize| {
            let parts = template.split(['«', '»']).map(|part| part.split('¦').nth(index).unwrap_or(part));
            parts.collect::<String>().replace("NAMESPACE", &self.namespace)
        };
        let (manifest, template, namespace) = (side(0), side(1), &self.namespace);
        let chart = StoredChart { files: vec![("templates/all.yaml", template.as_bytes())], ..StoredChart::default() };
        let stored = Stored { name, namespace, manifest: &manifest, values, chart, ..Stored::default() };
        create(namespace, &stored.config_map(1, DEPLOYED)).ok();
        if !manifest.trim().is_empty() {
            self.kubectl("create -f -").feed(manifest).ok();
        }
    }

    pub fn kubectl(&self, words: &str) -> Command {
        kubectl(&format!("-n {} {words}", self.namespace))
    }

    pub fn get(&self, words: &str) -> Value {
        get(&format!("-n {} {words}", self.namespace))
    }

    pub fn patch(&self, object: &str, patch: &Value) {
        self.kubectl(&format!("patch {object} -p")).arg(patch.to_string()).run().ok();
    }

    pub fn tillerguard(&self, words: &str) -> Command {
        let mut command = tillerguard(&format!("{words} -n {}", self.namespace));
        command.current_dir(&self.home).env("TMPDIR", self.temporary());
        command
    }

    pub fn rehearse(&self, words: &str) -> Command {
        self.tillerguard(&format!("rehearse --helm {} {words}", self.helm))
    }

    /// For real, to the stored chart, which is left in a folder of the release's name.
    pub fn upgrade(&self, release: &str, flags: &str) -> Output {
        self.tillerguard(&format!("releases chart {release} --dir {release}")).run().ok();
        let namespace = &self.namespace;
        self.helm(&format!(
            "upgrade {release} ./{release} -f {release}/release-values.yaml {flags} \
             --post-renderer=tillerguard --post-renderer-args=post-render --post-renderer-args=--namespace={namespace}"
        ))
    }

    pub fn helm(&self, words: &str) -> Output {
        let Self { namespace, helm, home } = self;
        let ours = Path::new(env!("CARGO_BIN_EXE_tillerguard")).parent().unwrap();
        let mut command = program(helm, &format!("{words} -n {namespace}"));
        command.current_dir(home).env("PATH", format!("{}:{}", ours.display(), std::env::var("PATH").unwrap()));
        command.envs(["HELM_DATA_HOME", "HELM_CONFIG_HOME", "HELM_CACHE_HOME"].map(|name| (name, home.path()))).run()
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn temporary(&self) -> PathBuf {
        self.home.path().join("tmp")
    }

    /// Each object but for what controllers write, so that any other write shows.
    fn state(&self) -> Vec<Value> {
        let objects = self.get("configmaps,secrets,services,deployments,jobs")["items"].take();
        let essence = |object: &Value| {
            let metadata = ["uid", "labels", "deletionTimestamp"].map(|key| &object["metadata"][key]);
            json!([metadata, object["spec"], object["data"]])
        };
        objects.as_array().unwrap().iter().map(essence).collect()
    }

    /// One line for each effect of a JSON report: its release, kind, object and fields.
    pub fn effects(&self, report: &Output) -> Vec<String> {
        let mut lines = Vec::new();
        for release in report.json()["releases"].as_array().unwrap() {
            for effect in release["effects"].as_array().unwrap() {
                let mut words = vec![&release["name"], &effect["effect"], &effect["object"]];
                words.extend(effect["fields"].as_array().unwrap());
                let words: Vec<&str> = words.into_iter().map(|word| word.as_str().unwrap()).collect();
                lines.push(words.join(" ").replace(&format!("{}/", self.namespace), "").replace(&self.namespace, "NS"));
            }
        }
        lines
    }
}
