//! What the other commands of the way out do for `prepare`'s user.

use serde_json::Value;

use super::Installed;
use crate::conversion::stored::{DEPLOYED, Stored};
use crate::lab::{create, new_namespace};
use crate::rehearse::Scene;
use crate::support::{Output, Run, tillerguard};

fn names(report: &Output) -> Vec<Value> {
    report.json()["releases"].as_array().unwrap().iter().map(|release| release["name"].clone()).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn one_team_leaves_at_a_time_and_retired_records_come_back() {
    let scene = Scene::new("prepare-teams", 3);
    Installed::settings("shop").install(&scene);
    let other = Stored { name: "blog", namespace: new_namespace("prepare-other-team"), ..Stored::default() };
    create(&scene.namespace, &other.config_map(1, DEPLOYED)).ok();
    let only = format!("--release-namespace {}", scene.namespace);
    assert_eq!(names(&scene.tillerguard(&format!("releases {only} -o json")).run().ok()), ["shop"]);
    assert_eq!(names(&scene.rehearse(&format!("{only} -o json")).run().ok()), ["shop"]);
    assert_eq!(names(&scene.prepare(&format!("{only} -o json")).run().ok()), ["shop"]);
    scene.prepare(&format!("blog shop {only}")).run().exits(2).says("blog is not deployed in");
    scene.tillerguard("migrate --yes --release-namespace nowhere").run().exits(2).says("none of these releases");
    scene.tillerguard(&format!("migrate --yes {only}")).run().ok().says("Migrated 1 of 1").says(&only);

    scene.migrate("");
    scene.tillerguard("retire --yes --backup all.jsonl").run().ok();
    scene.rehearse("").run().exits(2).says("are in the backup");
    scene.prepare("shop").run().exits(2).says("are in the backup");
    let refusal = scene.prepare("").run().exits(2).stderr;
    let advised_file = refusal.split_once("--file ").unwrap().1.split_whitespace().next().unwrap();
    scene.write(advised_file, &std::fs::read_to_string(scene.home.path().join("all.jsonl")).unwrap());
    tillerguard(refusal.rsplit_once("tillerguard ").unwrap().1).arg("--yes").current_dir(&scene.home).run().ok();
    assert_eq!(names(&scene.prepare("-o json").run().ok()), ["blog", "shop"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_frozen_label_is_shown_until_a_plain_upgrade_is_safe() {
    let scene = Scene::new("prepare-frozen", 3);
    let template = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {heritage: «Tiller¦{{ .Release.Service }}»}}
spec:
  selector: {matchLabels: {heritage: «Tiller¦{{ .Release.Service }}»}}
  template: {metadata: {labels: {heritage: «Tiller¦{{ .Release.Service }}»}}, spec: {containers: [{name: app, image: app}]}}
";
    Installed { name: "web", files: &[("templates/web.yaml", template)], ..<_>::default() }.install(&scene);
    scene.migrate("");
    scene.upgrade("web", "").ok();
    scene.tillerguard("releases").run().exits(1).says("frozen-label").says("tillerguard prepare");
    let before = scene.contents();
    scene.prepare("").run().ok();
    scene.upgrade_to_saved("web", "").ok();
    assert_eq!(scene.contents(), before);
    scene.tillerguard("releases").run().ok();

    scene.helm("rollback web").ok();
    scene.tillerguard("releases").run().exits(1).says("frozen-label");
    scene.write("web/templates/web.yaml", &template.replace("«Tiller¦{{ .Release.Service }}»", "Tiller"));
    scene.helm("upgrade web ./web").ok();
    scene.tillerguard("releases").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_job_that_tiller_also_made_anew_is_untried() {
    let scene = Scene::new("prepare-jobs", 3);
    let job = |name: &str, policy: &str| {
        format!(
            "\napiVersion: batch/v1\nkind: Job\nmetadata: {{name: {name}, annotations: {{helm.sh/hook: pre-upgrade{policy}}}}}\n\
             spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: a, image: a}}]}}}}}}\n"
        )
    };
    let jobs = [job("each-time", ", helm.sh/hook-delete-policy: before-hook-creation"), job("once", "")];
    let files = [("templates/each-time.yaml", jobs[0].as_str()), ("templates/once.yaml", &jobs[1])];
    Installed { name: "jobs", files: &files, hooks: &files.map(|(path, _)| (5, path)), ..<_>::default() }
        .install(&scene);
    scene.kubectl("create -f -").feed(jobs.join("---")).ok();
    let rehearsed = scene.effects(&scene.rehearse("-o json").run().exits(1));
    assert_eq!(rehearsed, ["jobs deletes Job once", "jobs untried Job each-time", "jobs untried Job once"]);
    assert_eq!(scene.effects(&scene.prepare("-o json").run().ok()), ["jobs untried Job each-time"]);
}
