//! Keeping the values of Secrets out of the errors that Helm and the API server write.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::record::{HelmRecord, objects_of};
use crate::cluster::label;
use crate::json::{items, text};
use crate::release::manifest::kind_of;
use crate::yaml::YamlReader;

const HIDDEN: &str = "[hidden]";
/// A shorter value is hidden only where it stands alone, since it would be part of many words.
const LONG: usize = 6;
/// A chart that fails to render makes no Secret, so its secret values can only be told by their names.
const SECRET_WORDS: &[&str] = &["pass", "secret", "token", "key", "credential"];
/// After these come a piece of a document, a Go value or the start of a YAML scalar, which no whole value would match.
const EXCERPTS: &[&str] = &["error found in #", "map[", "!!"];
const MAX_CHARACTERS: usize = 1000;

#[derive(Default)]
pub struct SecretValues(BTreeSet<String>);

impl SecretValues {
    /// From a Secret, a patch of one, or a list of them.
    pub fn learn_from_secrets(&mut self, found: &Value) {
        for secret in items(&found["items"]).iter().chain([found]).filter(|secret| label(secret, "owner") != "helm") {
            for field in ["data", "stringData"] {
                self.learn_within(&secret[field], true);
            }
        }
    }

    pub fn learn_from_record(&mut self, record: &HelmRecord) {
        let hooks = record.hooks().iter().flat_map(|hook| objects_of(&hook.manifest));
        for secret in record.objects().into_iter().chain(hooks).filter(|object| kind_of(object) == "Secret") {
            self.learn_from_secrets(&secret);
        }
        self.learn_within(&record.config, false);
    }

    pub fn learn_from_arguments(&mut self, values: &[String], settings: &[String]) {
        for file in values {
            self.learn_within(&YamlReader::default().read(file).unwrap_or_default(), false);
        }
        for list in settings {
            self.learn_within(&list.as_str().into(), false);
            for piece in list.replace('\\', "").split(',') {
                match piece.split_once('=') {
                    Some((key, value)) => self.learn_within(&value.into(), sounds_secret(key)),
                    // The rest of a value that has a comma.
                    None => self.learn(piece),
                }
            }
        }
    }

    /// On one line.
    pub fn redact(&self, message: &str) -> String {
        let mut message = message.to_owned();
        // Both quote whole objects, in several notations.
        let opening = message.match_indices('{').map(|(at, _)| at).find(|at| !message[*at..].starts_with("{}"));
        if let Some((start, end)) = opening.zip(message.rfind('}')).filter(|(start, end)| start < end) {
            message.replace_range(start..=end, "{...}");
        }
        if let Some(start) = EXCERPTS.iter().filter_map(|excerpt| message.find(excerpt)).min() {
            message.replace_range(start.., "...");
        }
        let mut is_hidden = vec![false; message.len()];
        let unknown = message.split_whitespace().filter_map(password_in_url);
        for value in self.0.iter().map(String::as_str).chain(unknown).chain(self.quoted_parts(&message)) {
            for start in occurrences(value, &message) {
                is_hidden[start..start + value.len()].fill(true);
            }
        }
        let mut shown = String::new();
        for (position, character) in message.char_indices() {
            if !is_hidden[position] {
                shown.push(character);
            } else if position == 0 || !is_hidden[position - 1] {
                shown += HIDDEN;
            }
        }
        shown.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_CHARACTERS).collect()
    }

    /// A parser quotes only the part of a value at which it stops.
    fn quoted_parts<'a>(&self, message: &'a str) -> Vec<&'a str> {
        let mut parts = Vec::new();
        for quote in ['"', '\'', '`'] {
            let pieces: Vec<&str> = message.split(quote).collect();
            for window in pieces.windows(3) {
                let (before, part) = (window[0], window[1].trim_end_matches('\\'));
                let is_known = || self.0.iter().any(|value| occurrences(part, value).next().is_some());
                // YAML takes a value that begins with * for an alias, and then no value of that file is known.
                if part.contains(char::is_alphanumeric) && (before.ends_with("anchor ") || is_known()) {
                    parts.push(part);
                }
            }
        }
        parts
    }

    fn learn_within(&mut self, value: &Value, is_secret: bool) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| self.learn_within(field, is_secret || sounds_secret(key)))
            }
            Value::Array(list) => list.iter().for_each(|item| self.learn_within(item, is_secret)),
            Value::Number(number) if is_secret => self.learn(&number.to_string()),
            Value::String(_) if is_secret => {
                self.learn(text(value));
                self.learn(&String::from_utf8_lossy(&BASE64_STANDARD.decode(text(value)).unwrap_or_default()));
            }
            Value::String(plain) => {
                let pairs = plain.split([' ', '\n', '&', ';', '?']).filter_map(|pair| pair.split_once('='));
                let named = pairs.filter(|(key, _)| sounds_secret(key)).map(|(_, value)| value);
                for password in plain.split_whitespace().filter_map(password_in_url).chain(named) {
                    self.learn(password);
                }
            }
            _ => {}
        }
    }

    fn learn(&mut self, value: &str) {
        let long_lines = value.lines().map(str::trim).filter(|line| line.len() >= LONG);
        for part in long_lines.chain([value.trim()]).filter(|part| !part.is_empty()) {
            let quoted = Value::from(part).to_string();
            self.0.extend([part.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
        self.0.extend((!value.is_empty()).then(|| BASE64_STANDARD.encode(value)));
    }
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

fn sounds_secret(key: &str) -> bool {
    SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word))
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
        secrets.learn_from_arguments(&["db: {rootPassword: in}".into()], &["name=is,apiToken=12".into()]);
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
            ("dsn: host=db password=hunter2", "a=b", "can't use host=db password=hunter2"),
        ] {
            let mut secrets = SecretValues::default();
            secrets.learn_from_arguments(&[values.into()], &[setting.into()]);
            assert_eq!(secrets.redact(message), message.replace("hunter2", HIDDEN), "{values} {setting}");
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
