//! Tiller's flags, read as Go's `flag` package reads them.

use super::environment::{Environment, is_hidden};
use super::{Storage, Unreadable, Version};

/// What Tiller will run with. A switch is `None`, and a text is hidden, when only the node can know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// As written, which may be no storage that Tiller knows.
    pub storage_flag: String,
    pub listen: String,
    pub verifies_clients: Option<bool>,
    pub trusted_file: String,
    pub trace: Option<bool>,
    pub probe: Option<bool>,
    pub probe_listen: String,
}

#[derive(Debug)]
pub struct Flags {
    pub settings: Settings,
    /// How many words Tiller reads as flags. A flag added here overrides all before it.
    pub end: usize,
    /// The indexes of the words of each `--storage` flag, in order.
    pub storage_words: Vec<usize>,
}

pub fn parse(words: &[String], environment: &Environment, version: Option<Version>) -> Result<Flags, Unreadable> {
    let mut flags = Flags { settings: Settings::defaults(environment), end: 0, storage_words: Vec::new() };
    while let Some(word) = words.get(flags.end) {
        let Some((name, attached)) = split_flag(word)? else { break };
        let start = flags.end;
        flags.end += 1;
        if let Some(since) = since(name).filter(|since| version.is_some_and(|version| version < *since)) {
            return Err(exits(&format!("--{name} needs {since}")));
        } else if SWITCHES.contains(&name) {
            flags.settings.set_switch(name, parse_switch(name, attached)?);
        } else if !WITH_VALUE.contains(&name) {
            return Err(unknown_flag(name));
        } else if let Some(value) = attached {
            flags.settings.set_text(name, value);
        } else {
            let value = words.get(flags.end).ok_or_else(|| exits(&format!("--{name} has no value")))?;
            flags.settings.set_text(name, value);
            flags.end += 1;
        }
        if name == "storage" {
            flags.storage_words.extend(start..flags.end);
        }
    }
    Ok(flags)
}

/// Whether `word` is one of Tiller's flags.
pub fn is_flag(word: &str) -> bool {
    matches!(split_flag(word), Ok(Some((name, _))) if SWITCHES.contains(&name) || WITH_VALUE.contains(&name))
}

/// The name and attached value of a flag, or `None` at the word where Go stops reading.
fn split_flag(word: &str) -> Result<Option<(&str, Option<&str>)>, Unreadable> {
    let hidden = || Unreadable("an argument comes from a variable that can't be seen, and could be any flag".into());
    let Some(flag) = word.strip_prefix("--").or_else(|| word.strip_prefix('-')).filter(|flag| !flag.is_empty()) else {
        return if word.get(..1).is_some_and(is_hidden) { Err(hidden()) } else { Ok(None) };
    };
    let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
    if is_hidden(name) { Err(hidden()) } else { Ok(Some((name, value))) }
}

fn parse_switch(name: &str, value: Option<&str>) -> Result<Option<bool>, Unreadable> {
    match value {
        None | Some("1" | "t" | "T" | "true" | "TRUE" | "True") => Ok(Some(true)),
        Some("0" | "f" | "F" | "false" | "FALSE" | "False") => Ok(Some(false)),
        Some(value) if is_hidden(value) => Ok(None),
        Some(_) => Err(exits(&format!("--{name} takes only true or false"))),
    }
}

/// For Tiller's own flags after v2.7. Those of its logging library depend on the build, so any version may have them.
fn since(flag: &str) -> Option<Version> {
    match flag {
        "version" => Some(Version::VERSION_FLAG),
        "probe-listen" | "sql-dialect" | "sql-connection-string" => Some(Version::SQL_AND_PROBE_FLAGS),
        "probe" => Some(Version::PROBE_SWITCH),
        _ => None,
    }
}

fn unknown_flag(name: &str) -> Unreadable {
    let hint = if name.contains(char::is_whitespace) { " (each word must be an item of its own)" } else { "" };
    exits(&format!("it has no flag {}{hint}", excerpt(name)))
}

fn exits(reason: &str) -> Unreadable {
    Unreadable(format!("Tiller would exit: {reason}"))
}

/// The start of a user's word, quoted. What follows a space or a mark may be another flag, with the SQL password.
pub fn excerpt(word: &str) -> String {
    let shown: String = word.chars().take_while(|c| c.is_alphanumeric() || "-_${}()".contains(*c)).take(32).collect();
    let ellipsis = if shown.len() < word.len() { "..." } else { "" };
    format!("\"{shown}{ellipsis}\"")
}

impl Settings {
    pub fn storage(&self) -> Option<Storage> {
        self.storage_flag.parse().ok()
    }

    fn defaults(environment: &Environment) -> Self {
        let verify = environment.get("TILLER_TLS_VERIFY");
        let folder = environment.get("TILLER_TLS_CERTS");
        Self {
            storage_flag: Storage::ConfigMap.to_string(),
            listen: ":44134".into(),
            // Any text turns it on, "0" and "false" included.
            verifies_clients: (!is_hidden(verify)).then_some(!verify.is_empty()),
            trusted_file: if folder.is_empty() {
                "ca.crt".into()
            } else {
                format!("{}/ca.crt", folder.trim_end_matches('/'))
            },
            trace: Some(false),
            probe: Some(true),
            probe_listen: ":44135".into(),
        }
    }

    fn set_switch(&mut self, name: &str, value: Option<bool>) {
        match name {
            "tls-verify" => self.verifies_clients = value,
            "trace" => self.trace = value,
            "probe" => self.probe = value,
            _ => {}
        }
    }

    fn set_text(&mut self, name: &str, value: &str) {
        let setting = match name {
            "storage" => &mut self.storage_flag,
            "listen" => &mut self.listen,
            "tls-ca-cert" => &mut self.trusted_file,
            "probe-listen" => &mut self.probe_listen,
            _ => return,
        };
        value.clone_into(setting);
    }
}

#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "tls", "tls-verify", "trace", "probe", "version", "experimental-release",
    "logtostderr", "alsologtostderr", "skip_headers", "skip_log_headers", "add_dir_header",
];
#[rustfmt::skip]
const WITH_VALUE: &[&str] = &[
    "listen", "storage", "tls-key", "tls-cert", "tls-ca-cert", "probe-listen", "history-max",
    "sql-dialect", "sql-connection-string",
    "v", "vmodule", "stderrthreshold", "log_dir", "log_file", "log_file_max_size", "log_backtrace_at",
];
