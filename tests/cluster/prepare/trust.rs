//! Records that a deployer has forged.

use serde_json::json;

use super::{Installed, SETTINGS};
use crate::lab::exists;
use crate::rehearse::Scene;
use crate::support::{Run, program};

const PRE_DELETE: i32 = 3;

#[test]
#[ignore = "needs a cluster"]
fn a_releases_text_stays_text_in_helmfile_and_in_its_folder() {
    let scene = Scene::new("prepare-text", 3);
    let note = scene.write("note", "the content of a local file");
    let reference = format!("ref+file://{}", note.display());
    let template = format!(
        "{SETTINGS}  link: «{reference}¦{{{{ .Values.link }}}}»\n  motto: «plain¦{{{{ tpl .Values.motto . | quote }}}}»\n"
    );
    let values = format!("colour: blue\nlink: {reference}\nmotto: plain\npassword: given-password");
    let files = [
        ("templates/settings.yaml", template.as_str()),
        ("templates/key.yaml", "«¦{{ $key := .Files.Get \"key\" | b64enc }}»"),
        ("key", "given-password"),
        ("../../../outside", "a"),
        (".gitignore", "templates/"),
        ("values-prod.yaml", "password: given-password"),
    ];
    Installed { name: "shop", values: &values, files: &files, ..<_>::default() }.install(&scene);
    Installed::settings("blog").install(&scene);
    Installed {
        name: "bare",
        files: &[("templates/_a.tpl", "«¦{{ end }}»"), ("charts/a.tgz", "damaged")],
        ..<_>::default()
    }
    .install(&scene);
    scene.patch("configmap/shop", &json!({"data": {"motto": "{{ fail \"live\" }}"}}));
    let before = scene.contents();

    scene
        .prepare("")
        .run()
        .exits(2)
        .says("bare: could not be prepared")
        .says("2 of 3 ready")
        .says("leads out of the chart");
    assert!(!scene.home.path().join("saved/outside").exists());
    let in_git = scene.in_git();
    assert!(in_git.contains(".Values.link") && !in_git.contains("given-password"), "{in_git}");
    scene.migrate("");
    let helmfile = program("tests/lab/helmfile", "").run().ok().stdout;
    let mut sync = program(helmfile.trim(), &format!("--file saved/helmfile.yaml --helm-binary {} sync", scene.helm));
    sync.current_dir(&scene.home).env("HOME", scene.home.path()).run().ok();
    assert!(in_git.contains("kubeContext: lab"), "{in_git}");
    assert_eq!(scene.contents(), before);
    for name in ["blog", "shop"] {
        scene.helm(&format!("status {name}")).ok().says("REVISION: 2");
    }
    std::fs::remove_file(scene.saved("shop/chart/key")).unwrap();
    scene.upgrade_to_saved("shop", "").exits(1).says("the chart lacks key");
}

#[test]
#[ignore = "needs a cluster"]
fn what_escalates_is_left_out() {
    let scene = Scene::new("prepare-escalation", 3);
    let binding = |name: &str, annotations: &str| {
        format!(
            "\napiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRoleBinding\nmetadata: {{name: prepared-{name}, annotations: {{{annotations}}}}}\n\
             roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}\nsubjects: [{{kind: User, name: deployer}}]\n"
        )
    };
    let hidden = format!(
        "{SETTINGS}«¦{{{{ if eq (index .Release \"Service\") \"Helm\" }}}}---{}---{}{{{{ end }}}}»",
        binding("object", ""),
        binding("hook", "helm.sh/hook: post-upgrade")
    );
    Installed { files: &[("templates/all.yaml", &hidden)], ..Installed::settings("sly") }.install(&scene);
    let hook = binding("stored", "helm.sh/hook: pre-delete");
    let files = [("templates/settings.yaml", SETTINGS), ("templates/hook.yaml", &hook)];
    Installed { files: &files, hooks: &[(PRE_DELETE, "templates/hook.yaml")], ..Installed::settings("forged") }
        .install(&scene);
    let rendered = |release: &str| {
        let folder = scene.saved(release).display().to_string();
        scene.helm(&format!("template {release} {folder}/chart -f {folder}/values.yaml")).ok().says("colour").stdout
    };

    let report = scene.prepare("-o json").run().exits(1).says("no longer renders ClusterRoleBinding prepared-hook");
    assert_eq!(scene.effects(&report), ["forged escalates ClusterRoleBinding prepared-stored"]);
    assert!(!(rendered("sly") + &rendered("forged")).contains("cluster-admin"));
    scene
        .prepare("forged --allow-escalation forged")
        .run()
        .ok()
        .says("migrate -n")
        .says("forged --allow-escalation forged");
    assert!(rendered("forged").contains("cluster-admin"));
    scene.prepare("forged --drop-escalation forged").run().ok().says("left out ClusterRoleBinding prepared-stored");

    let fix = report.json()["releases"][0]["effects"][0]["fix"].as_str().unwrap().to_owned();
    crate::support::tillerguard(fix.strip_prefix("tillerguard ").unwrap()).arg("--yes").run().ok();
    scene.migrate("");
    scene.prepare("").run().ok();
    for release in ["forged", "sly"] {
        scene.upgrade_to_saved(release, "").ok();
        scene.helm(&format!("uninstall {release}")).ok();
    }
    for name in ["object", "hook", "stored"] {
        assert!(!exists(&format!("clusterrolebinding prepared-{name}")));
    }
}
