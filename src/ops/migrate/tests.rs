//! A release that changes hands, halted after each write in turn, on the real plans and the real engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::cluster::kinds::kind_of;
use crate::cluster::{label, name_of};
use crate::release::helm2::Status::{self, Deployed, Failed, Superseded};
use crate::release::helm2::{Event, Hook};
use crate::release::helm3::Helm3Record;
use crate::release::record::{Medium, ReleaseRecord};
use crate::testing::{Api, Halt, Session, TEAM, record, release, tiller_deployment};

const MANIFEST: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}}";
const FORGED: &str = "{apiVersion: v1, kind: Service, metadata: {name: web, namespace: other}}";
const STATUSES: [Status; 4] = [Superseded, Deployed, Failed, Failed];

struct Scene(Arc<Mutex<Api>>);

impl Scene {
    fn new() -> Self {
        let mut api = Api::default();
        api.put("namespaces", json!({"metadata": {"name": TEAM}}));
        api.put("deployments", tiller_deployment());
        let labels = json!({"app.kubernetes.io/managed-by": "Tiller"});
        api.put(
            "services",
            json!({"metadata": {"name": "web", "namespace": TEAM, "labels": labels, "annotations": {}}}),
        );
        let scene = Self(Arc::new(Mutex::new(api)));
        for (status, version) in STATUSES.into_iter().zip(1..) {
            scene.tiller_writes(version, status);
        }
        scene
    }

    fn tiller_writes(&self, version: i32, status: Status) {
        let record = record(Medium::ConfigMap, &release("shop", version, status, MANIFEST));
        self.0.lock().unwrap().put("configmaps", record.to_object());
    }

    fn start(&self, namespace: &str, undoes: bool, history: Option<usize>, halt: Halt) -> Session {
        let options = MigrateOptions { tiller_namespace: namespace.into(), history, ..<_>::default() };
        self.start_with(options, undoes, halt)
    }

    fn start_with(&self, options: MigrateOptions, undoes: bool, halt: Halt) -> Session {
        let consent = Consent { dry_run: false, yes: true };
        Session::start(&self.0, halt, 1, async move |cluster, console| {
            let refused = if undoes {
                undo(&cluster, &options, &console, consent).await?
            } else {
                migrate(&cluster, &options, &console, consent).await?
            };
            anyhow::ensure!(refused == 0, "it was refused");
            Ok(())
        })
    }

    /// `None` if it was killed.
    async fn run(&self, undoes: bool, history: Option<usize>, halt: Halt) -> Option<()> {
        let outcome = self.start(TEAM, undoes, history, halt).go_on().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        outcome.map(Result::unwrap)
    }

    fn all(&self, plural: &str) -> Vec<Value> {
        self.0.lock().unwrap().all(plural)
    }

    fn records(&self) -> Vec<ReleaseRecord> {
        let of = |medium| {
            self.all(kind_of(medium).plural).into_iter().map(move |object| ReleaseRecord::of(medium, &object).unwrap())
        };
        Medium::BOTH.into_iter().flat_map(of).collect()
    }

    fn tillers(&self) -> BTreeMap<u32, String> {
        let own = self.records().into_iter().filter(|record| record.header.is_tillers() && !record.is_tombstone());
        own.map(|record| (record.header.revision(), record.digest())).collect()
    }

    fn tombstones(&self) -> usize {
        self.records().iter().filter(|record| record.is_tombstone()).count()
    }

    fn helms(&self) -> Vec<String> {
        let own = self.all("secrets").into_iter().filter(|secret| label(secret, "owner") == "helm");
        own.map(|secret| format!("{} {}", label(&secret, "version"), label(&secret, "status"))).collect()
    }

    fn marks(&self) -> Value {
        let metadata = self.all("services").remove(0)["metadata"].take();
        json!([metadata["labels"], metadata["annotations"]])
    }

    fn assert_is_safe(&self, written: &BTreeMap<u32, String>) {
        let stored: BTreeSet<String> = self.records().iter().map(ReleaseRecord::digest).collect();
        assert!(written.values().all(|digest| stored.contains(digest)), "a record is lost");
        let (tillers, helms) = (self.tillers(), self.helms());
        assert!(tillers.is_empty() || tillers.last_key_value() == written.last_key_value(), "Tiller sees {tillers:?}");
        assert!(!tillers.is_empty() || self.tombstones() == 2, "Tiller would install it again");
        let is_held_back = helms.last().is_none_or(|newest| newest.ends_with("pending-install"));
        assert!(is_held_back || (helms.len() == written.len() && tillers.is_empty()), "Helm 3 sees {helms:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn killed_after_any_write_either_direction_finishes_the_job() {
    for (first_undoes, second_undoes) in [(false, false), (false, true), (true, false), (true, true)] {
        for write in 1.. {
            let scene = Scene::new();
            let (written, marks) = (scene.tillers(), scene.marks());
            if first_undoes {
                scene.run(false, None, Halt::Never).await;
            }
            let has_ended = scene.run(first_undoes, None, Halt::Freeze(write)).await.is_some();
            scene.assert_is_safe(&written);
            scene.run(second_undoes, None, Halt::Never).await;
            scene.assert_is_safe(&written);
            if second_undoes {
                assert_eq!((scene.tillers(), scene.marks()), (written, marks), "write {write}");
                assert!(
                    scene
                        .records()
                        .iter()
                        .all(|record| record.header.is_tillers() || record.header.name == "tillerguard-lock")
                );
            } else {
                assert_eq!(scene.helms(), ["1 superseded", "2 deployed", "3 failed", "4 failed"], "write {write}");
                assert_eq!(scene.marks()[0]["app.kubernetes.io/managed-by"], "Helm");
                assert_eq!(scene.records().iter().filter(|record| record.is_immutable).count(), 2);
            }
            assert_eq!(scene.tombstones(), if second_undoes { 0 } else { 2 }, "write {write}");
            if has_ended {
                assert!(write > 16, "4 revisions are written 3 times each, and more besides");
                break;
            }
        }
    }
}

impl Scene {
    /// Each revision has a hook that Tiller could not have run.
    fn with_forged_hooks() -> Self {
        let scene = Self::new();
        for (status, version) in STATUSES.into_iter().zip(1..) {
            let mut release = release("shop", version, status, MANIFEST);
            release.hooks.push(Hook {
                manifest: FORGED.into(),
                events: vec![Event::PreDelete.into()],
                ..<_>::default()
            });
            scene.0.lock().unwrap().put("configmaps", record(Medium::ConfigMap, &release).to_object());
        }
        scene
    }

    async fn choose(&self, allows: bool, halt: Halt) -> Option<()> {
        let mut options = MigrateOptions { tiller_namespace: TEAM.into(), ..<_>::default() };
        if allows { &mut options.allow_escalation } else { &mut options.drop_escalation }.push("shop".into());
        let outcome = self.start_with(options, false, halt).go_on().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        outcome.map(Result::unwrap)
    }

    fn hooks_in_helm_3(&self) -> usize {
        let own = self.all("secrets").into_iter().filter(|secret| label(secret, "owner") == "helm");
        own.map(|secret| Helm3Record::of_secret(&secret).unwrap().to_screen(TEAM).hooks.len()).sum()
    }
}

#[tokio::test(start_paused = true)]
async fn helm_3_never_holds_a_dropped_hook_wherever_either_direction_is_killed() {
    for write in 1.. {
        let scene = Scene::with_forged_hooks();
        let written = scene.tillers();
        let has_ended = scene.choose(false, Halt::Freeze(write)).await.is_some();
        assert_eq!(scene.hooks_in_helm_3(), 0, "write {write}");
        scene.choose(false, Halt::Never).await;
        scene.run(true, None, Halt::Freeze(write)).await;
        assert_eq!(scene.hooks_in_helm_3(), 0, "write {write} of the undo");
        scene.run(true, None, Halt::Never).await;
        assert_eq!(scene.tillers(), written, "write {write}");
        if has_ended {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_mend_that_is_killed_after_any_write_finishes_when_run_again() {
    for write in 1.. {
        let scene = Scene::with_forged_hooks();
        scene.choose(true, Halt::Never).await;
        let before = scene.helms();
        assert_eq!(scene.hooks_in_helm_3(), 4);
        let has_ended = scene.choose(false, Halt::Freeze(write)).await.is_some();
        scene.choose(false, Halt::Never).await;
        assert_eq!((scene.hooks_in_helm_3(), scene.helms()), (0, before), "write {write}");
        if has_ended {
            return assert!(write > 4);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_by_tiller_after_a_kill_is_migrated_too() {
    // Up to these writes, Tiller still has all its records.
    for write in 3..14 {
        let scene = Scene::new();
        assert!(scene.run(false, None, Halt::Freeze(write)).await.is_none());
        scene.tiller_writes(2, Superseded);
        scene.tiller_writes(5, Deployed);
        let written = scene.tillers();
        scene.run(false, None, Halt::Never).await;
        assert_eq!(
            scene.helms(),
            ["1 superseded", "2 superseded", "3 failed", "4 failed", "5 deployed"],
            "write {write}"
        );
        scene.run(true, None, Halt::Never).await;
        assert_eq!((scene.tillers(), scene.marks()), (written, Scene::new().marks()), "write {write}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_history_keeps_the_deployed_revision_and_an_undo_gives_all_back() {
    let scene = Scene::new();
    let written = scene.tillers();
    scene.run(false, Some(1), Halt::Never).await;
    assert_eq!(scene.helms(), ["2 deployed", "4 failed"]);
    scene.run(true, None, Halt::Never).await;
    assert_eq!(scene.tillers(), written);
}

#[tokio::test(start_paused = true)]
async fn a_release_that_helm_3_has_uninstalled_is_not_brought_back() {
    let scene = Scene::new();
    scene.run(false, None, Halt::Never).await;
    for secret in scene.all("secrets").iter().filter(|secret| label(secret, "owner") == "helm") {
        scene.0.lock().unwrap().remove("secrets", TEAM, name_of(secret));
    }
    scene.run(false, None, Halt::Never).await;
    assert_eq!(scene.helms(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stand_in_that_was_deleted_by_hand_is_written_again() {
    for (undoes, write) in [false, true].into_iter().flat_map(|undoes| (9..20).map(move |write| (undoes, write))) {
        let scene = Scene::new();
        let written = scene.tillers();
        assert!(scene.run(false, None, Halt::Freeze(write)).await.is_none());
        scene.0.lock().unwrap().remove("secrets", TEAM, "sh.helm.release.v1.shop.v4");
        scene.run(false, None, Halt::Never).await;
        assert_eq!(scene.helms(), ["1 superseded", "2 deployed", "3 failed", "4 failed"], "write {write}");
        if undoes {
            scene.0.lock().unwrap().remove("secrets", TEAM, "sh.helm.release.v1.shop.v4");
            scene.run(true, None, Halt::Never).await;
            assert_eq!((scene.tillers(), scene.helms()), (written, Vec::new()), "write {write}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_history_leaves_no_earlier_stand_in_behind() {
    let scene = Scene::new();
    assert!(scene.run(false, Some(1), Halt::Freeze(5)).await.is_none());
    scene.tiller_writes(5, Deployed);
    scene.run(false, Some(1), Halt::Never).await;
    assert_eq!(scene.helms(), ["4 failed", "5 deployed"]);
}

#[tokio::test(start_paused = true)]
async fn a_purge_between_any_two_writes_is_reported_and_helm_3_holds_back() {
    for write in 1.. {
        let scene = Scene::new();
        let mut session = scene.start(TEAM, false, None, Halt::Freeze(write));
        assert!(session.go_on().await.is_none());
        if scene.helms().last().is_some_and(|newest| newest == "4 failed") {
            return assert!(write > 16);
        }
        // It read the history before the tombstones stood, so they don't stop it.
        for revision in 1..=4 {
            if scene.tillers().contains_key(&revision) {
                scene.0.lock().unwrap().remove("configmaps", TEAM, &format!("shop.v{revision}"));
            }
        }
        scene.0.lock().unwrap().remove("services", TEAM, "web");
        assert!(session.go_on().await.unwrap().is_err(), "write {write}");
        drop(scene.start(TEAM, false, None, Halt::Never).go_on().await);
        assert!(scene.helms().last().is_none_or(|newest| newest == "4 pending-install"), "write {write}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_tillers_never_mix_their_histories_and_an_undo_takes_back_only_its_own() {
    for (write, is_killed) in (3..8).flat_map(|write| [(write, false), (write, true)]) {
        let scene = Scene::new();
        scene.0.lock().unwrap().put("namespaces", json!({"metadata": {"name": "rival"}}));
        // Its revisions share no number with the other's, so no write of either collides.
        for (version, status) in [(8, Superseded), (9, Deployed)] {
            let record = record(Medium::ConfigMap, &release("shop", version, status, ""));
            scene.0.lock().unwrap().put("configmaps", record.placed_in(Medium::ConfigMap, "rival").to_object());
        }
        let before = scene.tillers();
        // Both have checked that Helm 3 has nothing of this name, before either writes its stand-in.
        let mut rival = scene.start("rival", false, None, Halt::Freeze(3));
        let mut own = scene.start(TEAM, false, None, Halt::Freeze(write));
        assert!(rival.go_on().await.is_none() && own.go_on().await.is_none());
        if is_killed {
            drop((own, rival.go_on().await));
            for namespace in [TEAM, "rival"] {
                scene.start(namespace, true, None, Halt::Never).go_on().await.unwrap().unwrap();
            }
            assert_eq!((scene.tillers(), scene.helms(), scene.tombstones()), (before, Vec::new(), 0), "write {write}");
        } else {
            let (one, other) = tokio::join!(own.go_on(), rival.go_on());
            let expected: &[&str] = match (one.unwrap().is_ok(), other.unwrap().is_ok()) {
                (true, false) => &["1 superseded", "2 deployed", "3 failed", "4 failed"],
                (false, true) => &["8 superseded", "9 deployed"],
                outcomes => panic!("write {write}: {outcomes:?}"),
            };
            assert_eq!((scene.helms(), scene.tombstones()), (expected.iter().map(ToString::to_string).collect(), 2));
        }
    }
}
