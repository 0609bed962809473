//! The objects of a Helm 3 record that say `Tiller` only because `post-render` has put that back.

use super::draft::OWN_KEY;
use super::rendering::Rendering;
use crate::release::helm2::given_values::scalars;
use crate::release::helm3::Helm3Record;
use crate::yaml;

const TILLER: &str = "Tiller";

/// As a manifest. A record holds no subchart, so an object of one counts unless a value explains it.
pub fn post_rendered(record: &Helm3Record) -> String {
    let is_in = |value| scalars(value).iter().any(|scalar| scalar == TILLER);
    let [defaults, given] = record.values();
    if is_in(defaults) || is_in(given) || given.get(OWN_KEY).is_some() {
        return String::new();
    }
    let mut templates = record.templates();
    templates.retain(|(_, content)| String::from_utf8_lossy(content).lines().any(writes_tiller));
    let is_explained = |template: &str| {
        let is_helper = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with('_'));
        templates.iter().any(|(path, _)| *path == template || is_helper(path))
    };
    let mut documents = Rendering::read(record.manifest()).documents;
    documents
        .retain(|document| scalars(&document.object).contains(&TILLER.to_owned()) && !is_explained(&document.template));
    documents.iter().flat_map(|document| ["---\n".to_owned(), yaml::write(&document.object)]).collect()
}

/// As a label's value or as a string, and not in a sentence.
fn writes_tiller(line: &str) -> bool {
    let code = line.split('#').next().unwrap_or_default();
    code.match_indices(TILLER).any(|(start, _)| {
        code[..start].trim_end().ends_with([':', '"', '\'', '='])
            && !code[start + TILLER.len()..].starts_with(char::is_alphanumeric)
    })
}
