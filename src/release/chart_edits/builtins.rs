//! What a template got from Tiller, and gets otherwise or not at all from Helm 3.

use super::draft::OWN_KEY;
use super::syntax::{Action, Splice, Word, actions};
use super::template::Template;

const SERVICE: &str = "Helm 3 renders .Release.Service as Helm, and the live labels say Tiller.";
const TIME: &str = "Helm 3 has no .Release.Time.";
const TILLER_VERSION: &str = "Helm 3 has no .Capabilities.TillerVersion.";
const CHART_FIELD: &str = "Helm 3 has other fields in .Chart.";
const REVISION: &str = "It chose what to render by the revision, so an upgrade would make or delete objects.";
const ALL_VALUES: &str = "It writes out all its values, and those that the edits need are not for it.";
const TO_YAML: &str = "Tiller's toYaml ended with a line break, and Helm 3's does not.";

/// `revision` is the number of the one that is deployed.
pub fn restore(template: &mut Template, revision: u32) {
    let source = template.text.clone();
    // A hook is meant to know which revision it runs for.
    let is_of_manifest = !source.contains("helm.sh/hook") && !template.is_notes();
    let (mut splices, mut reasons) = (Vec::new(), Vec::new());
    for action in actions(&source) {
        for word in action.words.iter().filter(|word| !source[..word.start].ends_with(')')) {
            let found = replacement(word).or_else(|| as_deployed(&action, word, revision).filter(|_| is_of_manifest));
            let Some((text, reason)) = found.or_else(|| without_own_values(&action, word)) else { continue };
            let has_no_trim =
                !source[action.span.clone()].contains(" -}}") && !source[action.span.start..].starts_with("{{-");
            let is_printed_alone = reason == SERVICE && action.words.len() == 1 && has_no_trim;
            splices.push(if is_printed_alone { (action.span.clone(), "Tiller".into()) } else { (word.span(), text) });
            reasons.push(reason);
        }
    }
    template.edit(splices, reasons);
}

/// Gives each `toYaml` its last line break back.
pub fn restore_to_yaml(template: &mut Template) {
    let mut splices: Vec<Splice> = Vec::new();
    for action in actions(&template.text) {
        for index in (0..action.words.len()).filter(|index| action.words[*index].text == "toYaml") {
            let end = action.span_of(index..action.end_of_call(index)).end;
            splices.push((end..end, r#" | printf "%s\n""#.into()));
        }
    }
    template.edit(splices, [TO_YAML]);
}

fn replacement(word: &Word<'_>) -> Option<(String, &'static str)> {
    let known = [
        (".Release.Service", r#""Tiller""#, SERVICE),
        (".Release.Time.Seconds", "(now | unixEpoch | int64)", TIME),
        (".Release.Time.Nanos", "0", TIME),
        (".Release.Time", "now", TIME),
        (".Capabilities.TillerVersion.SemVer", r#""v2.17.0""#, TILLER_VERSION),
        (".Capabilities.TillerVersion.GitCommit", r#""""#, TILLER_VERSION),
        (".Capabilities.TillerVersion.GitTreeState", r#""clean""#, TILLER_VERSION),
        (".Capabilities.TillerVersion", r#"(dict "SemVer" "v2.17.0")"#, TILLER_VERSION),
        (".Chart.ApiVersion", r#""v1""#, CHART_FIELD),
        (".Chart.Engine", r#""gotpl""#, CHART_FIELD),
        (".Chart.TillerVersion", r#""""#, CHART_FIELD),
    ];
    known.into_iter().find(|(field, ..)| word.reads(field)).map(|(_, text, reason)| (text.to_owned(), reason))
}

fn without_own_values(action: &Action<'_>, word: &Word<'_>) -> Option<(String, &'static str)> {
    let writes_out = |word: &Word<'_>| ["range", "toYaml", "toJson", "toPrettyJson", "toToml"].contains(&word.text);
    (word.reads(".Values") && action.words.iter().any(writes_out))
        .then(|| (format!(r#"(omit {} "{OWN_KEY}")"#, word.text), ALL_VALUES))
}

fn as_deployed(action: &Action<'_>, word: &Word<'_>, revision: u32) -> Option<(String, &'static str)> {
    let text = match revision {
        1 if word.reads(".Release.IsInstall") => "true".into(),
        1 if word.reads(".Release.IsUpgrade") => "false".into(),
        _ if word.reads(".Release.Revision") && ["if", "else"].contains(&action.keyword()) => revision.to_string(),
        _ => return None,
    };
    Some((text, REVISION))
}
