//! Follows `NEXT` from every state of a model, in which each command does what its own tests show that it does.

use super::next::{Next, Situation};
use super::progress::Progress;
use super::{ReleaseCounts, Stage};
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::survey::installation::SignerState;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    Pending,
    Refused,
    Helm2,
    Migrated,
    Upgraded,
}

#[derive(Clone, Debug, PartialEq)]
struct World {
    stage: Stage,
    signer: SignerState,
    releases: Vec<Release>,
    /// Each of these has a finding.
    faults: Vec<Rule>,
    can_prune: bool,
    is_prepared: bool,
}

const FAULTS: [Rule; 7] = [
    Rule::Unfinished,
    Rule::ManagedByAddon,
    Rule::ExposedReleases,
    Rule::PrivilegedDefaultAccount,
    Rule::ReleaseBeyondRights,
    Rule::KubeSystem,
    Rule::OldTiller,
];

impl World {
    fn count(&self, wanted: &[Release]) -> usize {
        self.releases.iter().filter(|release| wanted.contains(release)).count()
    }

    fn in_helm2(&self) -> usize {
        self.count(&[Release::Pending, Release::Refused, Release::Helm2])
    }

    fn finding(&self, rule: Rule) -> Finding {
        let (setup, unbind) = (Command::setup("team"), Command::kubectl("delete clusterrolebinding tiller"));
        let object = ObjectRef::namespace("team");
        match rule {
            Rule::Unfinished => Finding::error(rule, object, "", Command::migrate("team", "shop")),
            Rule::ExposedReleases => Finding::warning(rule, object, "", setup.words("--prune")),
            Rule::KubeSystem => Finding::warning(rule, object, "", setup.words("--from kube-system")),
            Rule::PrivilegedDefaultAccount if self.in_helm2() == 0 => {
                Finding::error(rule, object, "", Fix::after("if", unbind))
            }
            Rule::PrivilegedDefaultAccount | Rule::ReleaseBeyondRights => {
                Finding::error(rule, object, "", setup.words("--fit-releases"))
            }
            _ => Finding::error(rule, object, "", "by hand"),
        }
    }

    fn next(&self) -> Next {
        let findings: Vec<Finding> = self.faults.iter().map(|rule| self.finding(*rule)).collect();
        let names = |wanted| vec!["shop".to_owned(); self.count(&[wanted])];
        let counts = ReleaseCounts {
            helm2: self.in_helm2(),
            migrated: self.count(&[Release::Migrated, Release::Upgraded]),
            upgraded: self.count(&[Release::Upgraded]),
        };
        let refused = if self.count(&[Release::Helm2]) == 0 { self.in_helm2() } else { 0 };
        let situation = Situation {
            namespace: "team",
            store: "team".into(),
            stage: self.stage,
            findings: findings.iter().collect(),
            progress: Some(Progress {
                counts,
                pending: names(Release::Pending),
                not_upgraded: names(Release::Migrated),
            }),
            signer: Some(self.signer),
            restart_obstacle: None,
            is_closed: self.stage == Stage::Retired,
            can_prune: self.can_prune,
            refusals: vec![("shop".into(), String::new()); refused],
            is_prepared: self.is_prepared,
        };
        situation.next()
    }

    fn turn(&mut self, from: &[Release], to: Release) {
        self.releases.iter_mut().filter(|release| from.contains(release)).for_each(|release| *release = to);
    }

    fn mend(&mut self, rules: &[Rule]) {
        self.faults.retain(|rule| !rules.contains(rule));
    }

    /// Runs the command, or does what a person is asked to. It panics where the step would fail or lose something.
    fn follow(&mut self, next: &Next) {
        let is_blocked = self.faults.iter().any(|rule| [Rule::Unfinished, Rule::ManagedByAddon].contains(rule));
        assert!(!is_blocked || matches!(next, Next::Finish(_) | Next::Needs(..)));
        match next {
            Next::End => unreachable!(),
            Next::Finish(_) => self.mend(&[Rule::Unfinished]),
            Next::Setup(command) => {
                assert!(self.signer != SignerState::Down && self.count(&[Release::Pending]) == 0);
                assert!(self.stage != Stage::Open || self.signer != SignerState::Absent, "it would stay open");
                assert!(!self.faults.contains(&Rule::OldTiller) && !command.has("--fit-releases"));
                assert_eq!(command.has("--from"), self.faults.contains(&Rule::KubeSystem));
                self.mend(&[Rule::KubeSystem]);
                self.stage = if self.signer == SignerState::Installed { Stage::Gated } else { Stage::Hardened };
            }
            Next::Prune => self.can_prune = false,
            Next::Migrate => {
                assert_ne!(self.stage, Stage::Open, "it is hardened first");
                self.turn(&[Release::Helm2], Release::Migrated);
            }
            Next::Prepare => self.is_prepared = true,
            Next::Retire => {
                assert!(!self.releases.is_empty() && self.count(&[Release::Upgraded]) == self.releases.len());
                self.retire();
            }
            Next::Needs(needs, command) => {
                let looks = ["audit", "releases", "prepare", "--help", "--dry-run", "get"];
                assert!(looks.iter().any(|word| command.has(word)), "{command} is not harmless");
                self.act_on(needs);
            }
        }
        if self.in_helm2() == 0 {
            self.mend(&[Rule::ReleaseBeyondRights]);
        }
    }

    fn act_on(&mut self, needs: &str) {
        match self.faults.iter().copied().find(|rule| needs.starts_with(&rule.to_string())) {
            Some(rule) => self.mend(&[rule]),
            None if needs.contains("image") || needs.contains("pods are ready") => self.signer = SignerState::Installed,
            None if needs.starts_with("wait until Tiller") => self.turn(&[Release::Pending], Release::Helm2),
            None if needs.starts_with("decide") => self.turn(&[Release::Refused, Release::Pending], Release::Migrated),
            None if needs.starts_with("upgrade") && self.is_prepared => {
                self.turn(&[Release::Migrated], Release::Upgraded)
            }
            None if needs.contains("no release") && self.releases.is_empty() => self.retire(),
            None => panic!("nobody can follow: {needs}"),
        }
    }

    fn retire(&mut self) {
        self.stage = Stage::Retired;
        self.faults.retain(|rule| *rule == Rule::PrivilegedDefaultAccount);
    }
}

fn every_world() -> impl Iterator<Item = World> {
    fn subset<T: Copy>(all: &[T], bits: usize) -> Vec<T> {
        all.iter().enumerate().filter(|(index, _)| bits >> index & 1 == 1).map(|(_, one)| *one).collect()
    }
    let releases = [Release::Pending, Release::Refused, Release::Helm2, Release::Migrated, Release::Upgraded];
    let signers = [SignerState::Absent, SignerState::Down, SignerState::WithoutApi, SignerState::Installed];
    let stages = [Stage::Open, Stage::Hardened, Stage::Gated, Stage::Absent];
    (0..1 << 18).map(move |bits: usize| World {
        stage: stages[bits & 3],
        signer: signers[bits >> 2 & 3],
        releases: subset(&releases, bits >> 4),
        faults: subset(&FAULTS, bits >> 9),
        can_prune: bits >> 16 & 1 == 1,
        is_prepared: bits >> 17 & 1 == 1,
    })
}

/// Each step changes the state, and no state can come again, since nothing in the model is ever taken back.
#[test]
fn from_every_state_next_goes_forward_and_ends_with_every_release_upgraded() {
    // Every state takes one step. To keep the test quick, only some are followed to the end.
    for (index, start) in every_world().enumerate() {
        let (mut world, follows_to_the_end) = (start.clone(), index % 31 == 0);
        loop {
            let (before, next) = (world.clone(), world.next());
            if next == Next::End {
                assert!(world.stage == Stage::Retired && world.faults.is_empty(), "{start:?} ends as {world:?}");
                assert_eq!(world.count(&[Release::Upgraded]), start.releases.len(), "{start:?}");
                break;
            }
            world.follow(&next);
            assert_ne!(world, before, "{next:?} leads nowhere");
            if !follows_to_the_end {
                break;
            }
        }
    }
}
