//! kubectl takes `-n` and the cluster's flags before its command too, and people's aliases rely on that.

use std::ffi::OsString;

use clap::{Args, Command};

use super::connection::Scope;

/// The same arguments, with each such flag moved behind the words that name the command.
pub fn after_the_command(root: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let shared = Scope::augment_args(Command::new(""));
    let (mut command, mut names, mut flags) = (root, Vec::new(), Vec::new());
    let mut rest = arguments.into_iter().peekable();
    while command.has_subcommands()
        && let Some(word) = rest.peek().and_then(|word| word.to_str())
    {
        if let Some(inner) = command.find_subcommand(word) {
            command = inner;
            names.extend(rest.next());
        } else if let Some(count) = words_of_flag(&shared, word) {
            flags.extend(rest.by_ref().take(count));
        } else {
            break;
        }
    }
    // With no command that could take them, `help` or `--version` should still work.
    flags.retain(|_| !names.is_empty());
    names.into_iter().chain(flags).chain(rest).collect()
}

/// How many words a flag takes with its value. `None` if `word` starts none of `shared`'s flags.
fn words_of_flag(shared: &Command, word: &str) -> Option<usize> {
    let is_it = |flag: &&clap::Arg| match word.strip_prefix("--") {
        Some(long) => long.split('=').next() == flag.get_long(),
        None => flag.get_short().is_some_and(|short| word.starts_with(&format!("-{short}"))),
    };
    let flag = shared.get_arguments().find(is_it)?;
    let has_its_value = if word.starts_with("--") { word.contains('=') } else { word.len() > 2 };
    Some(1 + usize::from(flag.get_action().takes_values() && !flag.is_require_equals_set() && !has_its_value))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn moves_only_the_flags_that_stand_before_a_command() {
        for (typed, meant) in [
            ("-n team --context=a certs", "certs -n team --context=a"),
            ("-n audit --context status audit -o json", "audit -n audit --context status -o json"),
            ("-nteam ca --as ann show", "ca show -nteam --as ann"),
            ("--insecure-skip-tls-verify -A releases -o json", "releases --insecure-skip-tls-verify -A -o json"),
            ("releases -n team export --file a", "releases export -n team --file a"),
            ("-n team exec -- kubectl -n other get", "exec -n team -- kubectl -n other get"),
            ("-n team --help", "--help"),
            ("--typo audit", "--typo audit"),
        ] {
            let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
            assert_eq!(after_the_command(&crate::cli::Cli::command(), words(typed)), words(meant));
        }
    }
}
