//! The next step on the way from an open Tiller to none: install, `setup`, prune, `migrate`, `prepare`, the user's own
//! upgrade, and `retire`.

use super::Stage;
use super::progress::Progress;
use crate::finding::{Command, Finding, Fix, Level, Rule};
use crate::names::SYSTEM_NAMESPACE;
use crate::survey::installation::SignerState;
use crate::text::some_of;

/// Until one of these is dealt with, each command is refused or taken back.
const URGENT: [Rule; 2] = [Rule::Unfinished, Rule::ManagedByAddon];
/// `setup` refuses a Tiller for these.
const IN_THE_WAY_OF_SETUP: [Rule; 4] =
    [Rule::OldTiller, Rule::UnknownStorage, Rule::UnreadableCommand, Rule::PurgedElsewhere];
const MENDED_BY_SETUP: [Rule; 11] = [
    Rule::DefaultServiceAccount,
    Rule::ConfigmapStorage,
    Rule::NoClientAuth,
    Rule::NoGate,
    Rule::DependsOnWebhook,
    Rule::SlippedPast,
    Rule::StrandedReleases,
    Rule::Unprotected,
    Rule::MissingAccount,
    Rule::CannotStoreReleases,
    Rule::KubeSystem,
];

#[derive(Clone)]
pub struct Situation<'a> {
    pub namespace: &'a str,
    /// The namespace of its release records.
    pub store: String,
    pub stage: Stage,
    pub findings: Vec<&'a Finding>,
    /// `None` when the releases can't be seen.
    pub progress: Option<Progress>,
    /// `None` when unknown.
    pub signer: Option<SignerState>,
    /// Why `setup` can't restart its Tiller, if it can't.
    pub restart_obstacle: Option<String>,
    /// Whether its namespace is retired, even if a Tiller is still there.
    pub is_closed: bool,
    pub can_prune: bool,
    /// Each release with its reason, if `migrate` would refuse them all.
    pub refusals: Vec<(String, String)>,
    /// Whether the folder that we name for `prepare` is there.
    pub is_prepared: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    End,
    Setup(Command),
    Prune,
    Migrate,
    Prepare,
    Retire,
    /// It finishes a command that was stopped.
    Finish(Command),
    /// What a person must do, and a command that explains it and changes nothing in the cluster.
    Needs(String, Command),
}

impl Situation<'_> {
    pub fn next(&self) -> Next {
        if let Some(urgent) = self.find(&URGENT) {
            return urgent
                .fix
                .unconditional_command()
                .map_or_else(|| self.by_hand(urgent), |own| Next::Finish(own.clone()));
        }
        if self.stage == Stage::Retired {
            return self.gravest().next().map_or_else(|| self.leave(), |finding| self.by_hand(finding));
        }
        let leaving = self.leave();
        if leaving == Next::Retire || self.stage == Stage::Absent || self.is_closed {
            return leaving;
        }
        if let Some(step) = self.harden() {
            return step;
        }
        if self.can_prune && self.find(&[Rule::ExposedReleases]).is_some() {
            return Next::Prune;
        }
        // A release that is short of rights, or holds a binding in place, is mended by leaving.
        let waits_for_releases = |finding: &Finding| {
            finding.rule == Rule::ReleaseBeyondRights
                || ([Rule::ClusterAdmin, Rule::PrivilegedDefaultAccount].contains(&finding.rule)
                    && !finding.fix.commands.iter().any(|command| command.starts_with(&Command::kubectl(""))))
        };
        match self.gravest().find(|finding| finding.level == Level::Error && !waits_for_releases(finding)) {
            Some(finding) => {
                let onward =
                    self.command(&leaving).map(|command| format!(". If that must wait, go on with: {command}"));
                Next::Needs(format!("{finding}{}", onward.unwrap_or_default()), self.audit())
            }
            None => leaving,
        }
    }

    pub fn command(&self, next: &Next) -> Option<Command> {
        Some(match next {
            Next::End => return None,
            Next::Setup(command) | Next::Finish(command) | Next::Needs(_, command) => command.clone(),
            Next::Prune => Command::setup(self.namespace).words("--prune"),
            Next::Migrate => Command::ours_in(&self.store, "migrate"),
            Next::Prepare => Command::prepare(&self.store),
            Next::Retire => Command::retire(self.namespace),
        })
    }

    /// `None` once `setup` has nothing left to mend.
    fn harden(&self) -> Option<Next> {
        let mended = || self.gravest().filter(|finding| MENDED_BY_SETUP.contains(&finding.rule));
        let cures = mended().filter_map(|finding| finding.fix.unconditional_command());
        let mut cures = cures.filter(|cure| cure.starts_with(&Command::ours("setup")));
        let cure = cures.clone().find(|cure| cure.has("--from")).filter(|_| self.restart_obstacle.is_none());
        // A restart helps only where the webhook sees the new pod.
        let is_slipped = self.find(&[Rule::SlippedPast]).is_some()
            && self.find(&[Rule::NotGuarded]).is_none()
            && self.restart_obstacle.is_none();
        if self.stage != Stage::Open && !is_slipped && cures.next().is_none() {
            return None;
        }
        let setup = cure.cloned().unwrap_or_else(|| Command::setup(self.namespace));
        let pending = self.progress.as_ref().map_or(&[][..], |progress| &progress.pending);
        Some(match (self.signer, self.find(&IN_THE_WAY_OF_SETUP), &self.restart_obstacle) {
            (Some(SignerState::Absent), ..) if self.stage == Stage::Open => {
                let manifests = Command::ours("manifests --image IMAGE --default-mode warn");
                let lead = "build tillerguard's image, push it to a registry of yours, and install it";
                let install = Fix::after(lead, manifests.piped_to(Command::kubectl("apply -f -")));
                Next::Needs(install.to_string(), Command::ours("manifests --help"))
            }
            (Some(SignerState::Down), ..) => {
                Next::Needs("wait until tillerguard's pods are ready".into(), Command::show_pods(SYSTEM_NAMESPACE))
            }
            (_, Some(finding), _) => self.by_hand(finding),
            (.., Some(obstacle)) => Next::Needs(obstacle.clone(), self.audit()),
            _ if !pending.is_empty() => Next::Needs(
                format!(
                    "wait until Tiller is done with {}. If it has given up: {}",
                    some_of(pending),
                    setup.words("--ignore-pending")
                ),
                Command::ours_in(&self.store, "releases"),
            ),
            _ => Next::Setup(setup),
        })
    }

    fn leave(&self) -> Next {
        let Some(Progress { counts, not_upgraded, .. }) = &self.progress else {
            let needs = "its releases can't be seen: they are in SQL or in memory, or you may not read them";
            return Next::Needs(needs.into(), self.audit());
        };
        match self.refusals.as_slice() {
            [] if counts.helm2 > 0 => Next::Migrate,
            [(name, reason), others @ ..] => {
                let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
                let explains = Command::ours_in(&self.store, "migrate").words("--dry-run");
                Next::Needs(format!("decide on {name}{more}, which migrate refuses. For {name}: {reason}"), explains)
            }
            [] if self.stage == Stage::Retired => Next::End,
            [] if !not_upgraded.is_empty() && self.is_prepared => Next::Needs(
                format!("upgrade {} with Helm 3 or 4, by the commands that prepare prints", some_of(not_upgraded)),
                Command::prepare(&self.store),
            ),
            [] if !not_upgraded.is_empty() => Next::Prepare,
            [] if counts.migrated > 0 => Next::Retire,
            [] => {
                let retire = Command::retire(self.namespace);
                Next::Needs(
                    format!("it has no release. If nobody is going to use it: {retire}"),
                    retire.words("--dry-run"),
                )
            }
        }
    }

    /// Notes aside.
    fn gravest(&self) -> impl Iterator<Item = &Finding> + Clone {
        let of = |level| self.findings.iter().copied().filter(move |finding| finding.level == level);
        of(Level::Error).chain(of(Level::Warning))
    }

    fn find(&self, rules: &[Rule]) -> Option<&Finding> {
        rules.iter().find_map(|rule| self.gravest().find(|finding| finding.rule == *rule))
    }

    fn by_hand(&self, finding: &Finding) -> Next {
        Next::Needs(finding.to_string(), self.audit())
    }

    fn audit(&self) -> Command {
        Command::ours_in(self.namespace, "audit")
    }
}
