//! `prepare`, judged by real upgrades with plain Helm 3 and 4.

mod again;
mod around;
mod trust;
mod upgrades;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::conversion::stored::{DEPLOYED, SUPERSEDED, Stored, StoredChart};
use crate::lab::create;
use crate::rehearse::Scene;
use crate::support::{Output, Run, program};

const SETTINGS: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: «RELEASE¦{{ .Release.Name }}»}
data:
  colour: «blue¦{{ .Values.colour }}»
";

/// A release as Tiller left it. In a template, `«old¦new»` stands for what Tiller rendered and for what the chart says.
#[derive(Default)]
struct Installed<'a> {
    name: &'a str,
    defaults: &'a str,
    values: &'a str,
    /// Those under `charts/db/` make a subchart.
    files: &'a [(&'a str, &'a str)],
    /// The number of the event, and the path of the template.
    hooks: &'a [(i32, &'a str)],
}

impl Installed<'_> {
    fn settings(name: &str) -> Installed<'_> {
        Installed { name, values: "colour: blue", files: &[("templates/settings.yaml", SETTINGS)], ..<_>::default() }
    }

    /// Stores the record, and makes the objects of its manifest.
    fn install(&self, scene: &Scene) {
        let manifest = self.record(scene, &[(1, DEPLOYED)]);
        if !manifest.is_empty() {
            let converted = scene.tillerguard("post-render").feed(manifest).ok().stdout;
            scene.kubectl("create --validate=false -f -").feed(converted).ok();
        }
    }

    /// As an upgrade with Helm 2 would, but that the objects stay as they are.
    fn upgrade_record(&self, scene: &Scene) {
        scene.kubectl(&format!("delete configmap {}.v1", self.name)).run().ok();
        self.record(scene, &[(1, SUPERSEDED), (2, DEPLOYED)]);
    }

    /// Returns the manifest.
    fn record(&self, scene: &Scene, revisions: &[(i32, (i32, &str))]) -> String {
        let side = |index: usize| -> Vec<(&str, String)> {
            let choose = |text: &str| {
                text.split(['«', '»']).map(|part| part.split('¦').nth(index).unwrap_or(part)).collect::<String>()
            };
            let fill = |text: String| text.replace("NAMESPACE", &scene.namespace).replace("RELEASE", self.name);
            self.files.iter().map(|(path, text)| (*path, fill(choose(text)))).collect()
        };
        let (rendered, templates) = (side(0), side(1));
        let is_of_manifest =
            |(path, text): &&(&str, String)| text.contains("kind:") && self.hooks.iter().all(|(_, hook)| hook != path);
        let document = |(path, text): &(&str, String)| {
            text.split("\n---").flat_map(|piece| ["\n---\n# Source: store/", path, piece]).collect::<String>()
        };
        let manifest: String = rendered.iter().filter(is_of_manifest).map(document).collect();
        let hook = |path: &str| rendered.iter().find(|(own, _)| *own == path).unwrap().1.as_str();
        let mut chart = StoredChart { values: self.defaults, ..<_>::default() };
        let mut subchart = StoredChart { name: "db", ..<_>::default() };
        for (path, text) in &templates {
            match path.strip_prefix("charts/db/") {
                Some(path) => subchart.files.push((path, text.as_bytes())),
                None => chart.files.push((path, text.as_bytes())),
            }
        }
        chart.subcharts.extend((!subchart.files.is_empty()).then_some(subchart));
        let (name, namespace, values) = (self.name, scene.namespace.as_str(), self.values);
        let hooks = self.hooks.iter().map(|(event, path)| (*event, hook(path))).collect();
        let stored = Stored { name, namespace, manifest: &manifest, values, chart, hooks };
        for (revision, status) in revisions {
            create(namespace, &stored.config_map(*revision, *status)).ok();
        }
        manifest
    }
}

impl Scene {
    /// Into the folder `saved`.
    fn prepare(&self, words: &str) -> Command {
        self.tillerguard(&format!("prepare --dir saved --helm {} {words}", self.helm))
    }

    fn migrate(&self, words: &str) {
        self.tillerguard(&format!("migrate --yes {words}")).run().ok();
    }

    fn saved(&self, path: &str) -> PathBuf {
        self.home.path().join("saved").join(&self.namespace).join(path)
    }

    fn read_saved(&self, path: &str) -> String {
        fs::read_to_string(self.saved(path)).unwrap()
    }

    fn upgrade_to_saved(&self, release: &str, flags: &str) -> Output {
        let folder = format!("./saved/{}/{release}", self.namespace);
        self.helm(&format!("upgrade {release} {folder}/chart -f {folder}/values.yaml {flags}"))
    }

    /// The text of all that `git add .` takes from the folder.
    fn in_git(&self) -> String {
        let git = |words: &str| program("git", words).current_dir(self.home.path().join("saved")).run().ok().stdout;
        git("init --quiet");
        git("add .");
        git("diff --cached")
    }

    /// The identity and the content of each object but Helm's records and Tiller's.
    fn contents(&self) -> Vec<Value> {
        let kinds = "configmaps,secrets,services,deployments,statefulsets,ingresses,persistentvolumeclaims";
        let objects = self.get(&format!("{kinds} -l '!owner,!OWNER,!tillerguard.dev/set-aside,!tillerguard.dev/placeholder'"))["items"].take();
        let content = |object: &Value| {
            let metadata = &object["metadata"];
            json!([
                object["kind"],
                metadata["name"],
                metadata["uid"],
                metadata["labels"]["heritage"],
                object["spec"],
                object["data"]
            ])
        };
        objects.as_array().unwrap().iter().map(content).collect()
    }
}
