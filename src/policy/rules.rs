//! When each rule is broken, and what mends it.

use super::istio::RelayedProbes;
use super::{Action, Context, Stage, Violation, gate, mounts, neighbours, pasteable, probes};
use crate::finding::{Command, Fix, Rule};
use crate::json::{Node, items};
use crate::names::{LISTEN_LABEL, MODE_LABEL, RETIRED_LABEL};
use crate::tiller::{self, Address, CommandLine, Settings, Storage, Tiller, Unreadable, Version, excerpt, is_hidden};

const PLAIN_COMMAND: &str = "start Tiller directly, one flag to an item: command: [/tiller, --storage=secret]";

/// The findings for one Tiller. Those about the whole pod go to its first Tiller.
pub fn check(pod: &Node<'_>, tiller: &Tiller, all: &[Tiller], context: &Context<'_>) -> Vec<Violation> {
    let is_first = all.first().is_some_and(|first| first.slot == tiller.slot);
    let mut check = Check { tiller, container: tiller.slot.container(pod), context, findings: Vec::new() };
    if is_first {
        check.pod(pod);
    }
    check.token(pod);
    check.version();
    match &tiller.command_line {
        Ok(line) => {
            check.storage(line);
            check.exposure(line.settings());
            check.probes(pod, line.settings());
            if is_first {
                check.neighbours(pod, all, line.settings());
                check.gate(pod, all);
            }
        }
        Err(Unreadable(reason)) => check.report(Rule::UnreadableCommand, reason, PLAIN_COMMAND),
    }
    check.findings
}

/// What lets a Tiller with this storage see the releases that are in ConfigMaps.
pub fn bring_releases_back(storage: Storage, namespace: &str) -> Fix {
    let lead = if storage == Storage::Secret { "" } else { "write --storage=secret, then run" };
    Fix::after(lead, Command::setup(pasteable(namespace)))
}

struct Check<'a> {
    tiller: &'a Tiller,
    container: &'a Node<'a>,
    context: &'a Context<'a>,
    findings: Vec<Violation>,
}

impl Check<'_> {
    fn pod(&mut self, pod: &Node<'_>) {
        if self.context.settings.is_retired {
            let lift = Command::label_namespace(pasteable(self.context.namespace), RETIRED_LABEL, None);
            let message = "the releases here have left, for Helm 3 or another Tiller, and no new one may start";
            let lead = "use Helm 3 or later, which needs no Tiller. To allow Tiller again";
            self.report(Rule::Retired, message, Fix::after(lead, lift));
        }
        if tiller::service_account(pod) == "default" {
            let message = "Tiller runs as the default ServiceAccount, whose rights every other pod shares";
            let mut finding = self.finding(Rule::DefaultServiceAccount, message, self.setup());
            // Admitted, the workload would never get a pod, and only an Event would say why.
            if finding.action == Action::Patch && !self.context.has_tiller_account {
                finding.action = Action::Reject;
                finding.message += "; repair mode would move it to ServiceAccount tiller, which does not exist";
            }
            self.findings.push(finding);
        }
        if pod["spec"]["hostNetwork"] == true {
            let message = "Tiller shares the node's network, so its loopback port is open to the whole node";
            self.report(Rule::HostNetwork, message, "remove hostNetwork from the pod");
        }
    }

    fn token(&mut self, pod: &Node<'_>) {
        let mounts_one = items(&self.container["volumeMounts"]).iter().any(mounts::is_token_mount);
        if pod["spec"]["automountServiceAccountToken"] == false && !mounts_one {
            let message = "Tiller has no ServiceAccount token, so it can't reach the API server";
            self.report(Rule::NoToken, message, "set automountServiceAccountToken: true on the pod");
        }
    }

    fn version(&mut self) {
        if let Some(version) = self.tiller.version.filter(|version| *version < Version::SECRET_STORAGE) {
            let message = format!("Tiller {version} can't keep releases in Secrets, which came in v2.7.0");
            // The new image alone would be refused for its storage, and setup can't mend that under the old one.
            let namespace = pasteable(self.context.namespace);
            let upgrade = Command::helm2("init --upgrade").for_tiller_in(namespace);
            let upgrade = upgrade.words("--tiller-image ghcr.io/helm/tiller:v2.17.0");
            let warn = Command::label_namespace(namespace, MODE_LABEL, Some("warn"));
            self.report(Rule::OldTiller, &message, Fix::run([warn, upgrade, self.setup()]));
        }
    }

    fn storage(&mut self, line: &CommandLine) {
        let has_sql = self.tiller.version.is_none_or(|version| version >= Version::SQL_AND_PROBE_FLAGS);
        let value = &line.settings().storage_flag;
        match line.settings().storage() {
            Some(Storage::Secret) => {}
            Some(Storage::Sql) if has_sql => {}
            Some(Storage::ConfigMap) => self.configmap_storage(line),
            Some(Storage::Memory) => {
                let message = "releases are kept in memory, and vanish when Tiller restarts";
                self.report(Rule::MemoryStorage, message, "write --storage=secret in Tiller's command");
            }
            None if is_hidden(value) => {
                let reason = "--storage comes from a variable that can't be seen";
                self.report(Rule::UnreadableCommand, reason, PLAIN_COMMAND);
            }
            Some(Storage::Sql) | None => {
                let message =
                    format!("this Tiller knows no storage {}, and would keep releases in memory", excerpt(value));
                self.report(Rule::UnknownStorage, &message, "write exactly --storage=secret, as an item of its own");
            }
        }
        if let Some(storage) = line.settings().storage().filter(|storage| *storage != Storage::ConfigMap)
            && self.would_hide_releases()
        {
            let fix = bring_releases_back(storage, self.context.namespace);
            self.report(Rule::StrandedReleases, &format!("Tiller will not see its releases in ConfigMaps: {fix}"), fix);
        }
    }

    fn configmap_storage(&mut self, line: &CommandLine) {
        let mut message = String::from("releases, passwords included, are kept in ConfigMaps");
        if line.has_ignored_words {
            message += " (Tiller reads no flag after a word that is not one)";
        }
        let mut finding = self.finding(Rule::ConfigmapStorage, &message, self.setup());
        if self.would_hide_releases() && finding.action != Action::Warn {
            finding.action = Action::Reject;
            finding.message += "; some are there now, and a switch to Secrets would hide them";
        }
        self.findings.push(finding);
    }

    fn would_hide_releases(&self) -> bool {
        self.tiller.releases_in.at_stake(self.context.namespace).into_iter().any(self.context.has_unmoved_releases)
    }

    fn exposure(&mut self, settings: &Settings) {
        let fix = match self.context.stage {
            Stage::BeforePatch => "the webhook patches each new Pod; tillerguard harden FILE does so in a manifest",
            Stage::Final => "this Pod was not patched: create it again, or run tillerguard harden FILE on its manifest",
        };
        // With no file to trust, Go accepts any certificate from a public CA.
        if settings.verifies_clients != Some(true) || settings.trusted_file.is_empty() {
            self.report(Rule::NoClientAuth, "Tiller obeys any client, with no login", fix);
        }
        let address = Address::parse(&settings.listen);
        if address.is_none() {
            let reason = format!("Tiller would exit: --listen {} is not HOST:PORT", excerpt(&settings.listen));
            self.report(Rule::UnreadableCommand, &reason, "write --listen=127.0.0.1:44134, as an item of its own");
        }
        if !address.is_some_and(|address| address.is_loopback) && !self.context.settings.listens_on_network {
            self.report(Rule::NetworkListen, "Tiller listens beyond loopback, where every pod can reach it", fix);
        }
        if settings.trace != Some(false) {
            self.report(Rule::TracePort, "--trace serves port 44136 with no login", fix);
        }
    }

    /// A patch that leaves a probe failing would keep Tiller from ever being ready.
    fn probes(&mut self, pod: &Node<'_>, settings: &Settings) {
        let broken = probes::Breakage::of(settings, &self.findings);
        if probes::http_port(settings).is_none()
            && broken.is_some_and(|broken| broken.affects(self.container, RelayedProbes::of(pod).as_ref()))
        {
            let reason = "a probe needs the gRPC port, and Tiller's HTTP probe port can't take its place";
            self.report(Rule::UnreadableCommand, reason, "remove --probe=false and --probe-listen, or that probe");
        }
    }

    fn neighbours(&mut self, pod: &Node<'_>, all: &[Tiller], settings: &Settings) {
        let has_our_tls = self.context.warns_of_shut_out_neighbours && mounts::trusted_volume(pod, all).is_some();
        if (has_our_tls || self.findings.iter().any(|finding| finding.rule == Rule::NoClientAuth))
            && let Some(name) = neighbours::in_plain_text(pod, all, settings)
        {
            let message = format!("container {name:?} has no certificate, so mutual TLS will shut it out of Tiller");
            let namespace = pasteable(self.context.namespace);
            let login = Command::login(namespace).words("--secret").arg(format!("{namespace}/tiller-client"));
            let fix = Fix::noting(login, "then mount that Secret, and turn its TLS on");
            self.report(Rule::PlaintextNeighbour, &message, fix);
        }
    }

    fn gate(&mut self, pod: &Node<'_>, all: &[Tiller]) {
        let (settings, namespace) = (self.context.settings, pasteable(self.context.namespace));
        if let Some(address) = gate::address(pod, all) {
            if !settings.listens_on_network && !Address::parse(address).is_some_and(|address| address.is_loopback) {
                let allow = Command::label_namespace(namespace, LISTEN_LABEL, Some("network"));
                let fix = Fix::after("give the gate --listen=127.0.0.1:44134, or allow it", allow);
                self.reject(Rule::NetworkListen, "the gate listens beyond loopback, where every pod can reach it", fix);
            }
        } else if settings.is_gated {
            if let Some(obstacle) = gate::obstacle(pod, all) {
                let fix = Fix::after("change that, or do without the gate", self.setup().words("--no-gate"));
                self.reject(Rule::NoGate, &format!("the gate can't be added, because {obstacle}"), fix);
            } else {
                let message = "this namespace asks for the gate, and this Tiller has none";
                self.report(Rule::NoGate, message, self.setup().words("--gate"));
            }
        }
    }

    /// Reports a finding that the patch can't mend in this pod, although it mends that rule in others.
    fn reject(&mut self, rule: Rule, message: &str, fix: impl Into<Fix>) {
        let finding = self.finding(rule, message, fix);
        let action = if finding.action == Action::Patch { Action::Reject } else { finding.action };
        self.findings.push(Violation { action, ..finding });
    }

    fn setup(&self) -> Command {
        Command::setup(pasteable(self.context.namespace))
    }

    fn report(&mut self, rule: Rule, message: &str, fix: impl Into<Fix>) {
        self.findings.push(self.finding(rule, message, fix));
    }

    fn finding(&self, rule: Rule, message: &str, fix: impl Into<Fix>) -> Violation {
        let action = match rule.action(self.context.settings.mode) {
            Action::Patch if self.context.stage == Stage::Final => Action::Reject,
            action => action,
        };
        Violation { rule, action, container: self.tiller.name.clone(), message: message.into(), fix: fix.into() }
    }
}
