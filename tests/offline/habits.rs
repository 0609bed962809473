//! What people expect of any command line, and of a README.

use std::process::Stdio;

use crate::support::{Run, program, readme_commands, tillerguard};

#[test]
fn every_command_shows_an_example() {
    for parent in ["", "ca"] {
        let help = tillerguard(&format!("{parent} --help")).run().ok().stdout;
        let lines = help.lines().skip_while(|line| !line.starts_with("Usage:")).skip(2);
        let listed = lines.take_while(|line| *line != "Options:");
        let names: Vec<&str> = listed
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help", "Example:"].contains(name))
            .collect();
        assert!(names.len() >= 4);
        for name in names {
            let help = tillerguard(&format!("{parent} {name} --help")).run().ok().says("Example").stdout;
            assert!(!help.contains('\u{1b}'), "no colour off a terminal");
        }
    }
}

#[test]
fn help_groups_the_commands_by_the_readmes_steps() {
    let steps: Vec<&str> =
        include_str!("../../README.md").lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let help = tillerguard("--help").run().ok().stdout;
    assert_eq!(steps.len(), 4);
    for step in steps {
        let group = help.split("\n\n").find(|group| group.starts_with(&format!("{step}:"))).unwrap();
        let example = group.split_once("Example: tillerguard ").unwrap().1;
        tillerguard(&format!("{example} --kubeconfig /missing")).run().exits(2).says("the kubeconfig /missing");
    }
}

#[test]
fn kubectls_habits_work() {
    for words in ["version", "version --client", "--context a -n b version"] {
        assert_eq!(tillerguard(words).run().ok().stdout, tillerguard("--version").run().ok().stdout);
    }
    for words in ["audit -A", "-A status", "-n team ca show", "--context=a -n team releases export --file a"] {
        tillerguard(&format!("--kubeconfig /missing {words}")).run().exits(2).says("the kubeconfig /missing");
    }
}

#[test]
fn the_uninstall_takes_off_every_label_that_we_put_on_a_namespace() {
    let lines: Vec<&str> = include_str!("../../src/names.rs").lines().collect();
    let is_on_a_namespace = |pair: &&[&str]| {
        pair[1].contains("_LABEL: ") && (!pair[0].starts_with("///") || pair[0].contains(" Namespace "))
    };
    let labels = lines.windows(2).filter(is_on_a_namespace).map(|pair| pair[1].split('"').nth(1).unwrap());
    let labels: Vec<&str> = labels.collect();
    assert!(labels.len() >= 6);
    for label in labels {
        assert!(include_str!("../../docs/install.md").contains(&format!(" {label}-")), "{label}");
    }
}

#[test]
#[ignore = "needs util-linux's script"]
fn on_a_terminal_help_is_styled_unless_no_color_is_set() {
    let is_styled = |no_color: &str| {
        let help = shlex::try_join([env!("CARGO_BIN_EXE_tillerguard"), "--help"]).unwrap();
        let mut terminal = program("script", "--quiet --return /dev/null --command");
        terminal.arg(help).env_clear().envs([("TERM", "xterm"), ("NO_COLOR", no_color)]);
        terminal.run().ok().says("Usage").stdout.contains('\u{1b}')
    };
    assert_eq!([is_styled(""), is_styled("1")], [true, false]);
}

#[cfg(unix)]
#[test]
fn as_a_kubectl_plugin_it_goes_by_that_name() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("kubectl-tillerguard");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tillerguard"), &link).unwrap();
    program(link.to_str().unwrap(), "ca show --help")
        .run()
        .ok()
        .says("Usage: kubectl tillerguard ca show")
        .says("  kubectl tillerguard ca show -n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    for words in ["completions bash", "manifests --kube-version 1.34 --image a", "harden examples/safe-tiller.yaml"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(tillerguard(words).stdout(writer).stderr(Stdio::null()).status().unwrap().success(), "{words}");
    }
}

#[test]
fn manifests_take_an_image_and_a_mode_and_need_no_checkout() {
    let print =
        |flags: &str| tillerguard(&format!("manifests {flags}")).current_dir("/").env("KUBECONFIG", "/missing").run();
    let yaml = print("--kube-version v1.17.5 --image a.example/b:1 --default-mode repair").ok().stdout;
    assert_eq!([yaml.matches("image: a.example/b:1").count(), yaml.matches("--default-mode=repair").count()], [2, 2]);
    assert!(!yaml.contains("certificatesigningrequests") && !yaml.contains("matchConditions"));
    print("--kube-version 1.34")
        .ok()
        .says("no image is published")
        .says(concat!("tillerguard:", env!("CARGO_PKG_VERSION")));
    print("--kube-version 1.16").exits(2).says("1.17 or later");
    print("").exits(2).says("give --kube-version");
}

#[test]
fn the_readmes_first_commands_work() {
    let commands = readme_commands("cargo run -- ");
    assert_eq!(commands[0], "dev", "the other tests start this one");
    let transcript = tillerguard(&commands[1]).run().exits(1).stdout;
    assert!(include_str!("../../README.md").contains(&transcript), "{transcript}");
}

#[test]
fn a_damaged_kubeconfig_is_never_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users:\n- name: a\n  user:\n    token: hunter2\n   x: [\n").unwrap();
    let output = tillerguard("audit --kubeconfig").arg(file.path()).run().exits(2).says("line 5");
    assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
}

#[test]
fn a_kubeconfig_that_leads_nowhere_is_named_as_the_cause() {
    let audit = |kubeconfig: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig).unwrap();
        tillerguard("audit --kubeconfig").arg(file.path()).env_remove("KUBERNETES_SERVICE_HOST").run().exits(2)
    };
    audit("").says("has no current context");
    let damaged = "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n\
                   clusters: [{name: a, cluster: {server: 'https://127.0.0.1:1', certificate-authority-data: '?'}}]\n";
    audit(damaged).says("the kubeconfig's certificate-authority-data is not base64");
}

#[test]
fn no_error_shows_the_password_in_a_servers_address() {
    for (flags, shown) in [
        ("--server https://a:hunter2@127.0.0.1:1", "server at https://127.0.0.1:1"),
        ("--server a:hunter2@127.0.0.1:1 --token t", "write https://127.0.0.1:1"),
        ("--server ftp://a:hunter2@127.0.0.1:1", "\"ftp://127.0.0.1:1\" is no address"),
    ] {
        for command in ["audit", "status", "status -o html"] {
            let output = tillerguard(&format!("{command} {flags}")).run().exits(2);
            let printed = (output.stdout + &output.stderr).replace("&quot;", "\"");
            assert!(printed.contains(shown) && !printed.contains("hunter2"), "{printed}");
        }
    }
}
