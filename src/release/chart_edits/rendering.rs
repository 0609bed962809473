//! The objects of a manifest, each with the template that it came from.

use serde_json::Value;

use crate::json::text;
use crate::release::helm3::content::HelmRecord;
use crate::release::manifest::{MAX_DOCUMENTS, Manifest, count_documents, kind_of};
use crate::yaml::YamlReader;

pub const HOOK: &str = "helm.sh/hook";

#[derive(Clone, Default)]
pub struct Rendering {
    pub documents: Vec<Document>,
    /// The templates of the documents that can't be read.
    pub unreadable: Vec<String>,
}

#[derive(Clone)]
pub struct Document {
    /// Its path in the chart's folder. Empty if the manifest does not tell.
    pub template: String,
    pub object: Value,
}

impl Rendering {
    pub fn read(manifest: &str) -> Self {
        let (mut rendering, mut reader, mut template) = (Self::default(), YamlReader::default(), "");
        if count_documents(manifest) > MAX_DOCUMENTS {
            return Self { unreadable: vec![String::new()], ..rendering };
        }
        for piece in manifest.split("\n---") {
            let head = piece.lines().find(|line| !["", "---"].contains(&line.trim()));
            if let Some(source) = head.and_then(|line| line.strip_prefix("# Source: ")) {
                template = in_chart(source.trim_end());
            }
            let read = Manifest::read(piece, &mut reader);
            rendering.unreadable.extend(read.faults().map(|_| template.to_owned()));
            let document = |object: &Value| Document { template: template.to_owned(), object: object.clone() };
            rendering.documents.extend(read.objects().map(document));
        }
        rendering
    }

    /// The manifest and the hooks of a record that Helm 3 has written.
    pub fn of_record(record: &HelmRecord) -> Self {
        let hooks = record.hooks().iter().flat_map(|hook| ["\n---\n# Source: ", &hook.path, "\n", &hook.manifest]);
        Self::read(&[record.manifest.as_str()].into_iter().chain(hooks).collect::<String>())
    }

    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.documents.iter().map(|document| &document.object)
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Value> {
        self.objects().filter(|object| is_hook(object))
    }
}

/// Helm puts the chart's name before the path of a template.
pub fn in_chart(source: &str) -> &str {
    source.split_once('/').map_or("", |(_, path)| path)
}

pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"][HOOK].is_string()
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// What makes two documents the same object, in whichever API they are written. `namespace` is the release's.
pub fn identity<'a>(object: &'a Value, namespace: &'a str) -> [&'a str; 3] {
    let own = text(&object["metadata"]["namespace"]);
    [kind_of(object), if own.is_empty() { namespace } else { own }, name_of(object)]
}

/// `Deployment shop`, or `Deployment apps/shop` if the document names its namespace.
pub fn label(object: &Value) -> String {
    let namespace = text(&object["metadata"]["namespace"]);
    format!("{} {namespace}{}{}", kind_of(object), if namespace.is_empty() { "" } else { "/" }, name_of(object))
}
