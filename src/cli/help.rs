//! The first page of `--help`, which lists the commands by the README's steps.

use std::fmt::Write;
use std::path::Path;

use clap::Command;
use clap::builder::StyledStr;

/// Each group's heading, commands and example.
const GROUPS: [(&str, &[&str], &str); 5] = [
    ("1. Look", &["status", "audit", "releases", "check"], "status"),
    ("2. Harden", &["manifests", "setup", "harden", "ca"], "setup -n team"),
    (
        "3. Let people in",
        &["grant", "login", "exec", "logout", "revoke", "access", "certs", "history"],
        "grant -n team --group developers",
    ),
    ("4. Leave", &["migrate", "prepare", "retire", "rehearse", "post-render"], "migrate -n team --dry-run"),
    ("Other commands", &["uninstall", "webhook", "signer", "gate", "dev", "completions", "version"], "help setup"),
];

/// Linked as `kubectl-tillerguard`, the program is a kubectl plugin, and its help says so.
pub fn for_program(command: Command, program: &Path) -> Command {
    if program.file_stem().is_some_and(|name| name == "kubectl-tillerguard") {
        grouped(as_plugin(command).bin_name("kubectl tillerguard"), "kubectl tillerguard")
    } else {
        grouped(command, "tillerguard")
    }
}

fn as_plugin(command: Command) -> Command {
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command.after_help(examples.replace(" tillerguard ", " kubectl tillerguard ")).mut_subcommands(as_plugin)
}

/// clap has one heading for all commands, so it lays each group out as if that were a program of its own.
fn grouped(command: Command, program: &str) -> Command {
    let mut template = StyledStr::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, names, example) in GROUPS {
        let summary =
            |name: &&'static str| Some(Command::new(name).about(command.find_subcommand(name)?.get_about()?.clone()));
        let group = Command::new("").subcommands(names.iter().filter_map(summary)).subcommand_help_heading(heading);
        let list =
            group.disable_help_flag(true).disable_help_subcommand(true).help_template("{all-args}").render_help();
        let _ = write!(template, "{}  Example: {program} {example}\n\n", list.ansi());
    }
    let header = command.get_styles().get_header();
    let _ = write!(template, "{header}Options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_command_is_in_one_group() {
        let command = crate::cli::Cli::command();
        let mut all: Vec<&str> = command.get_subcommands().map(Command::get_name).collect();
        let mut listed = GROUPS.map(|(_, names, _)| names).concat();
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, all);
    }
}
