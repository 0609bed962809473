//! The cluster and the user that the calling Helm has chosen. Helm passes its flags to no post-renderer, so they are
//! read from its process.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Command, FromArgMatches};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::cli::connection::Connection;

/// Helm's flag, its variable, and our flag. `KUBECONFIG` is a list of files, which we read as Helm does.
const SETTINGS: [(&str, &str, &str); 9] = [
    ("--kubeconfig", "", "kubeconfig"),
    ("--kube-context", "HELM_KUBECONTEXT", "context"),
    ("--kube-apiserver", "HELM_KUBEAPISERVER", "server"),
    ("--kube-token", "HELM_KUBETOKEN", "token"),
    ("--kube-as-user", "HELM_KUBEASUSER", "as"),
    ("--kube-as-group", "HELM_KUBEASGROUPS", GROUPS),
    ("--kube-ca-file", "HELM_KUBECAFILE", "certificate-authority"),
    ("--kube-tls-server-name", "HELM_KUBETLS_SERVER_NAME", "tls-server-name"),
    ("--kube-insecure-skip-tls-verify", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY", INSECURE),
];
const GROUPS: &str = "as-group";
const INSECURE: &str = "insecure-skip-tls-verify";
/// Helm's flags whose value may itself look like a flag.
const FREE_TEXT: [&str; 2] = ["--post-renderer-args", "--description"];
/// Scripts may stand between Helm and its post-renderer.
const MAX_ANCESTORS: usize = 16;

#[derive(Default)]
struct HelmProcess {
    arguments: Vec<String>,
    folder: PathBuf,
}

/// `own` has post-render's flags. They come first, then Helm's flags, and then Helm's variables.
pub fn connection(own: &Connection) -> Result<Connection> {
    let helm = HelmProcess::find();
    let flags = helm.as_ref().unwrap_or(&HelmProcess::default()).flags(|name| std::env::var(name).ok());
    let matches = Connection::augment_args(Command::new("helm").no_binary_name(true)).try_get_matches_from(flags);
    let helms = matches.and_then(|matches| Connection::from_arg_matches(&matches));
    // The parser's message could quote a token.
    let helms = helms.ok().context("Helm's --kube flags or HELM_KUBE variables can't be read; check them")?;
    let chosen = own.or(&helms);
    if helm.is_some() {
        let (ours, theirs) = (chosen.names().server, helms.names().server);
        ensure!(
            theirs.is_empty() || ours.is_empty() || ours.trim_end_matches('/') == theirs.trim_end_matches('/'),
            "Helm works on {theirs}, but post-render's own flags lead to {ours}. Nothing was changed. Choose the \
             cluster with Helm's flags alone, which post-render follows"
        );
    } else if is_output_read() {
        ensure!(
            !chosen.is_one_of_several_contexts()?,
            "the kubeconfig has several contexts, and post-render found no Helm command to tell it which is meant. \
             Nothing was changed. Give it --context=NAME, which in Helm is --post-renderer-args=--context=NAME"
        );
    }
    Ok(chosen)
}

/// What goes to a terminal or a file does not go to a Helm.
fn is_output_read() -> bool {
    fs::metadata("/dev/stdout").ok().is_none_or(|output| !output.is_file() && !output.file_type().is_char_device())
}

impl HelmProcess {
    /// The nearest ancestor that was given a post-renderer, whatever its program is named.
    fn find() -> Option<Self> {
        let (mut system, mut id) = (System::new().ok()?, Pid::from_u32(std::os::unix::process::parent_id()));
        let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always).with_cwd(UpdateKind::Always);
        for _ in 0..MAX_ANCESTORS {
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted.without_tasks());
            let process = system.process(id)?;
            let arguments: Vec<String> = process.cmd().iter().map(|word| word.to_string_lossy().into_owned()).collect();
            if arguments.iter().any(|word| word.split('=').next() == Some("--post-renderer")) {
                return Some(Self { arguments, folder: process.cwd().map(PathBuf::from).unwrap_or_default() });
            }
            id = process.parent()?;
        }
        None
    }

    /// Our flags that choose the same cluster and user.
    fn flags(&self, variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
        let (mut given, mut flags) = (self.given(), Vec::new());
        for (helms, name, ours) in SETTINGS {
            let mut values = given.remove(helms).unwrap_or_else(|| {
                let value = Some(name).filter(|name| !name.is_empty()).and_then(&variable).unwrap_or_default();
                if ours == GROUPS { value.split(',').map(str::to_owned).collect() } else { vec![value] }
            });
            if ours != GROUPS {
                values.drain(..values.len() - 1);
            }
            // Under one of its plugins, Helm sets all its variables, most of them to nothing.
            for value in values.into_iter().filter(|value| !value.is_empty()) {
                match ours {
                    INSECURE if ["1", "t", "T", "true", "True", "TRUE"].contains(&value.as_str()) => {
                        flags.push(format!("--{ours}"))
                    }
                    INSECURE => {}
                    "kubeconfig" | "certificate-authority" => {
                        flags.push(format!("--{ours}={}", self.folder.join(value).display()))
                    }
                    _ => flags.push(format!("--{ours}={value}")),
                }
            }
        }
        flags
    }

    /// The values of each of Helm's flags that was given, in their order.
    fn given(&self) -> BTreeMap<&str, Vec<String>> {
        let mut given = BTreeMap::<_, Vec<_>>::new();
        let mut words = self.arguments.iter().map(String::as_str);
        while let Some(word) = words.next().filter(|word| *word != "--") {
            let (flag, attached) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            let value = match SETTINGS.iter().find(|(helms, ..)| *helms == flag) {
                Some((.., INSECURE)) => attached.or(Some("true")),
                None if !FREE_TEXT.contains(&flag) => None,
                _ => attached.or_else(|| words.next()),
            };
            if let Some(value) = value {
                given.entry(flag).or_default().push(value.to_owned());
            }
        }
        given
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helms_last_flag_outranks_its_variable() {
        for (line, expected) in [
            ("helm upgrade a b", "--context=variable"),
            ("helm --kube-context a upgrade --kube-context=b", "--context=b"),
            ("helm --kube-context=", ""),
            ("helm --kubeconfig a=b -- --kube-context c", "--kubeconfig=/ci/a=b --context=variable"),
            ("helm --post-renderer-args --kube-context --kubeconfig=/a", "--kubeconfig=/a --context=variable"),
            ("helm --kube-insecure-skip-tls-verify --kube-context a", "--context=a --insecure-skip-tls-verify"),
            ("helm --kube-as-group a --kube-as-group=b,c", "--context=variable --as-group=a --as-group=b,c"),
        ] {
            let helm = HelmProcess { arguments: line.split(' ').map(str::to_owned).collect(), folder: "/ci".into() };
            let flags = helm.flags(|name| (name == "HELM_KUBECONTEXT").then(|| "variable".into()));
            assert_eq!(flags.join(" "), expected, "{line}");
        }
    }
}
