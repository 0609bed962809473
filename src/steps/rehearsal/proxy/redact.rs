//! Keeping what a release was given, and what its Secrets hold, out of the errors that Helm and the API server write.
//! Any value may be a password, whatever its name.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Write;
use crate::cluster::label;
use crate::json::items;
use crate::release::helm2::given_values::scalars;
use crate::release::helm3::content::{HelmRecord, objects_of};
use crate::release::manifest::kind_of;
use crate::steps::rehearsal::fields::FieldPath;
use crate::yaml::YamlReader;

const HIDDEN: &str = "[hidden]";
/// A shorter value is hidden only where it stands alone, since it would be part of many words.
const LONG: usize = 6;
/// A run of this many bytes from a value is hidden too, since a chart may cut a value, escape it or change its case.
const RUN: usize = 8;
/// After these come a piece of a document, a Go value or the start of a YAML scalar, which no whole value would match.
const EXCERPTS: &[&str] = &["error found in #", "map[", "!!"];
/// The lines that follow this one compare the old pod with the new.
const POD_COMPARISON: &str = "pod updates may not change";
/// The server writes one of these between a field and its value.
const QUOTATIONS: &[&str] = &[": Invalid value: ", ": Unsupported value: ", ": Duplicate value: ", ": Not found: "];
/// The fields whose values are shown.
const HARMLESS_KEYS: &[&str] = &[
    "accessModes",
    "clusterIP",
    "containerPort",
    "image",
    "imagePullPolicy",
    "nodePort",
    "pathType",
    "port",
    "protocol",
    "replicas",
    "restartPolicy",
    "storageClassName",
    "targetPort",
    "type",
];
const MAX_CHARACTERS: usize = 1000;

#[derive(Default)]
pub struct SecretValues {
    given: BTreeSet<String>,
    /// These are hidden even in a harmless field.
    of_secrets: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Shown,
    Hidden,
    LeftOut,
}

/// Whether a number in this field may be shown. In Kubernetes' own kinds, none is a password.
pub fn is_harmless(write: &Write, field: &FieldPath) -> bool {
    let group = write.resource.group();
    !group.contains('.') || group.ends_with(".k8s.io") || HARMLESS_KEYS.contains(&field.last_key())
}

impl SecretValues {
    /// Learns what to hide from a Secret, a patch of one, or a list of them.
    pub fn learn_from_secrets(&mut self, found: &Value) {
        for secret in items(&found["items"]).iter().chain([found]).filter(|secret| label(secret, "owner") != "helm") {
            self.of_secrets.extend(["data", "stringData"].iter().flat_map(|field| forms_within(&secret[field])));
        }
    }

    pub fn learn_from_record(&mut self, record: &HelmRecord) {
        let hooks = record.hooks().iter().flat_map(|hook| objects_of(&hook.manifest));
        for secret in record.objects().into_iter().chain(hooks).filter(|object| kind_of(object) == "Secret") {
            self.learn_from_secrets(&secret);
        }
        self.given.extend(forms_within(&record.config));
    }

    pub fn learn_from_arguments(&mut self, values: &[String], settings: &[String]) {
        for file in values {
            self.given.extend(forms_within(&YamlReader::default().read(file).unwrap_or_else(|_| file.as_str().into())));
        }
        for list in settings {
            for piece in list.replace('\\', "").split(',') {
                // A piece with no key is an item of a list, or the rest of a value that has a comma.
                let value = piece.split_once('=').map_or(piece, |(_, value)| value);
                self.given.extend(forms_within(&value.trim_matches(['{', '}']).into()));
            }
        }
    }

    /// Returns the message on one line, with each known secret hidden.
    pub fn redact(&self, message: &str) -> String {
        let mut marks = vec![Mark::Shown; message.len()];
        hide(&self.given, message, &mut marks);
        for (key, value) in quoted_values(message) {
            marks[value].fill(if HARMLESS_KEYS.contains(&key) { Mark::Shown } else { Mark::Hidden });
        }
        hide(&self.of_secrets, message, &mut marks);
        let unknown = message.split_whitespace().filter_map(password_in_url);
        hide(&unknown.map(str::to_owned).collect(), message, &mut marks);
        for part in excerpts(message) {
            marks[part].fill(Mark::LeftOut);
        }
        let (mut shown, mut last) = (String::new(), Mark::Shown);
        for (position, character) in message.char_indices() {
            match marks[position] {
                Mark::Shown => shown.push(character),
                mark if mark == last => {}
                Mark::Hidden => shown += HIDDEN,
                Mark::LeftOut => shown += "...",
            }
            last = marks[position];
        }
        shown.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_CHARACTERS).collect()
    }
}

fn hide(values: &BTreeSet<String>, message: &str, marks: &mut [Mark]) {
    for value in values.iter().map(String::as_str).chain(quoted_parts(values, message)) {
        for start in occurrences(value, message) {
            marks[start..start + value.len()].fill(Mark::Hidden);
        }
    }
    let lowered = message.to_ascii_lowercase();
    let mut runs = HashMap::<_, Vec<_>>::new();
    for (start, run) in lowered.as_bytes().windows(RUN).enumerate() {
        runs.entry(run).or_default().push(start);
    }
    for value in values.iter().map(|value| value.to_ascii_lowercase()) {
        for start in value.as_bytes().windows(RUN).filter_map(|run| runs.remove(run)).flatten() {
            marks[start..start + RUN].fill(Mark::Hidden);
        }
    }
}

/// A parser quotes only the part of a value at which it stops.
fn quoted_parts<'a>(values: &BTreeSet<String>, message: &'a str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    for quote in ['"', '\'', '`'] {
        let pieces: Vec<&str> = message.split(quote).collect();
        for window in pieces.windows(3) {
            let (before, part) = (window[0], window[1].trim_end_matches('\\'));
            let is_known = || values.iter().any(|value| occurrences(part, value).next().is_some());
            // YAML takes a value that begins with * for an alias, and then no value of that file is known.
            if part.contains(char::is_alphanumeric) && (before.ends_with("anchor ") || is_known()) {
                parts.push(part);
            }
        }
    }
    parts
}

/// The last key of each field whose value the server quotes, and where that value is. A chart may have derived it from
/// a given one, so it need not match any.
fn quoted_values(message: &str) -> Vec<(&str, Range<usize>)> {
    let mut found = Vec::new();
    for (at, words) in QUOTATIONS.iter().flat_map(|words| message.match_indices(words)) {
        let key = message[..at].rsplit(['.', ' ']).next().unwrap_or_default();
        let start = at + words.len();
        let rest = &message[start..];
        if let Some(inner) = rest.strip_prefix('"') {
            let mut is_escaped = false;
            let end = inner.find(|character| {
                let is_end = character == '"' && !is_escaped;
                is_escaped = character == '\\' && !is_escaped;
                is_end
            });
            // An object is left out anyway.
            if !inner.starts_with('{') || !inner[..end.unwrap_or(inner.len())].ends_with('}') {
                found.push((key, start + 1..start + 1 + end.unwrap_or(inner.len())));
            }
        } else if !rest.starts_with('{') {
            found.push((key, start..start + rest.find(": ").unwrap_or(rest.len())));
        }
    }
    found
}

/// Helm and the server quote whole objects, in several notations.
fn excerpts(message: &str) -> impl Iterator<Item = Range<usize>> {
    let opening = message.match_indices('{').map(|(at, _)| at + 1).find(|at| !message[*at..].starts_with('}'));
    let object = opening.zip(message.rfind('}')).map(|(start, end)| start..end).filter(|inside| !inside.is_empty());
    let starts = EXCERPTS.iter().flat_map(|excerpt| message.match_indices(excerpt)).map(|(at, _)| at);
    let comparison = message.find(POD_COMPARISON).and_then(|at| Some(at + message[at..].find('\n')?));
    let tail = starts.filter(|at| !object.as_ref().is_some_and(|inside| inside.contains(at))).chain(comparison).min();
    object.into_iter().chain(tail.map(|start| start..message.len()))
}

/// Each way in which a message may spell the strings and numbers of a value, or a password inside one.
fn forms_within(value: &Value) -> Vec<String> {
    let mut forms = Vec::new();
    for scalar in scalars(value) {
        let decoded = BASE64_STANDARD.decode(&scalar).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        // Go writes a large float with an exponent.
        let float = scalar.parse::<f64>().ok().filter(|number| number.abs() >= 1e6).map(|number| format!("{number:e}"));
        forms.extend(
            float.and_then(|float| Some(float.split_once('e')?.0.to_owned())).filter(|digits| digits.len() > 1),
        );
        for value in [scalar].into_iter().chain(decoded).filter(|value| !value.is_empty()) {
            let assigned = value.split([' ', '\n', '&', ';', '?']).filter_map(|pair| Some(pair.split_once('=')?.1));
            let long_parts = value.lines().map(str::trim).chain(assigned).filter(|part| part.len() >= LONG);
            let passwords = value.split_whitespace().filter_map(password_in_url);
            for part in long_parts.chain(passwords).chain([value.trim()]).filter(|part| !part.is_empty()) {
                let quoted = Value::from(part).to_string();
                forms.extend([part.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            }
            forms.push(BASE64_STANDARD.encode(&value));
        }
    }
    forms
}

/// Where each begins, but for those of a short part within a word.
fn occurrences(part: &str, whole: &str) -> impl Iterator<Item = usize> {
    whole.match_indices(part).map(|(start, _)| start).filter(move |&start| {
        let is_in_word = whole[..start].ends_with(char::is_alphanumeric)
            || whole[start + part.len()..].starts_with(char::is_alphanumeric);
        part.len() >= LONG || !is_in_word
    })
}

/// `scheme://user:password@host`.
fn password_in_url(word: &str) -> Option<&str> {
    let (login, _) = word.split_once("://")?.1.rsplit_once('@')?;
    Some(login.split_once(':')?.1).filter(|password| !password.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn hides_quoted_objects_and_excerpts_whose_values_it_never_saw() {
        let redact = |message| SecretValues::default().redact(message);
        assert_eq!(redact(r#"Invalid value: "{\"data\":{\"a\":\"b\"}}": bad"#), r#"Invalid value: "{...}": bad"#);
        assert_eq!(redact("bad base64, error found in #10 byte of ...|unter2|..."), "bad base64, ...");
        assert_eq!(redact("cannot unmarshal !!str `hunter2...` into int"), "cannot unmarshal ...");
    }

    #[test]
    fn hides_a_short_value_only_where_it_stands_alone() {
        let mut secrets = SecretValues::default();
        secrets.learn_from_arguments(&["db: {rootPassword: in}".into()], &["name=shop,pin=12".into()]);
        assert_eq!(secrets.redact("'in' is invalid: 12"), "'[hidden]' is invalid: [hidden]");
    }

    #[test]
    fn hides_parts_of_passwords_and_passwords_in_other_values() {
        for (values, setting, message) in [
            ("password: '*hunter2'", "a=b", "unknown anchor 'hunter2' referenced"),
            ("password: *hunter2", "a=b", "unknown anchor 'hunter2' referenced"),
            ("password: 'a: hunter2: b'", "a=b", r#"key "hunter2" already set"#),
            ("", "password=abc,hunter2", r#"key "hunter2" has no value"#),
            ("", "password=abc,hunter2.x", r#"key map "hunter2" has no value"#),
            ("", "a=b", "can't use postgres://shop:hunter2@db/shop"),
            ("dsn: postgres://shop:hunter2@db/shop", "a=b", "hunter2 is too short"),
            ("dsn: host=db password=hunter2", "a=b", "can't use hunter2"),
            ("greeting: hunter2", "a=b", "can't use hunter2"),
            ("", "names={a,hunter2}", "can't use hunter2"),
        ] {
            let mut secrets = SecretValues::default();
            secrets.learn_from_arguments(&[values.into()], &[setting.into()]);
            assert_eq!(secrets.redact(message), message.replace("hunter2", HIDDEN), "{values} {setting}");
        }
    }

    #[test]
    fn hides_a_given_value_whatever_its_name_and_however_a_chart_has_changed_it() {
        let mut secrets = SecretValues::default();
        secrets.learn_from_arguments(&["{motto: 'correct{horse}battery', code: 12345678, kind: Nodeport}".into()], &[]);
        for (message, expected) in [
            ("can't use CORRECT{HOR", "can't use [hidden]"),
            ("can't use correct{horse}battery here", "can't use [hidden]...[hidden] here"),
            ("1.2345678e+07 is no string", "[hidden]e+07 is no string"),
            (r#"metadata.labels: Invalid value: "a \" b": bad"#, r#"metadata.labels: Invalid value: "[hidden]": bad"#),
            (r#"spec.type: Unsupported value: "Nodeport": bad"#, r#"spec.type: Unsupported value: "Nodeport": bad"#),
            (
                "spec: Forbidden: pod updates may not change fields\n- a\n+ b",
                "spec: Forbidden: pod updates may not change fields...",
            ),
        ] {
            assert_eq!(secrets.redact(message), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn hides_a_value_as_it_is_and_encoded_and_quoted(value in "[A-Z]{3}[A-Z\"\\\\é ]{2,9}[A-Z]") {
            let (mut secrets, encoded) = (SecretValues::default(), BASE64_STANDARD.encode(&value));
            secrets.learn_from_secrets(&json!({"data": {"a": encoded}}));
            let message = format!("a {value} b {encoded} c {}", json!(value));
            prop_assert_eq!(secrets.redact(&message), "a [hidden] b [hidden] c \"[hidden]\"");
        }
    }
}
