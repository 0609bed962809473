//! A record or a stored chart that holds what Tiller's account may not write.

use super::Scene;
use crate::conversion::stored::{DEPLOYED, Stored};
use crate::lab::create;
use crate::support::Run;

const PRE_DELETE: i32 = 3;

fn admin_binding(name: &str, annotations: &str) -> String {
    format!(
        "apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: {name}, annotations: {{{annotations}}}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}
subjects: [{{kind: User, name: deployer}}]
"
    )
}

#[test]
#[ignore = "needs a cluster"]
fn reports_what_a_record_holds_and_what_its_chart_renders_only_under_helm_3() {
    let scene = Scene::new("rehearse-escalation", 3);
    let namespace = &scene.namespace;
    let hook = admin_binding("stored-hook", "helm.sh/hook: pre-delete");
    let forged = Stored { name: "forged", namespace, hooks: vec![(PRE_DELETE, &hook)], ..Stored::default() };
    create(namespace, &forged.config_map(1, DEPLOYED)).ok();
    let hidden =
        [admin_binding("new-object", ""), admin_binding("new-hook", "helm.sh/hook: post-delete")].join("---\n");
    scene.install("sly", "", &format!("«¦{{{{ if eq .Release.Service \"Helm\" }}}}\n{hidden}{{{{ end }}}}»"));

    let report = scene.rehearse("-o json").run().exits(1).says("to give ClusterRole cluster-admin to User deployer");
    let expected = [
        "forged escalates ClusterRoleBinding stored-hook",
        "sly escalates ClusterRoleBinding new-hook",
        "sly escalates ClusterRoleBinding new-object",
    ];
    assert_eq!(scene.effects(&report), expected);

    let fix = report.json()["releases"][0]["effects"][0]["fix"].as_str().unwrap().to_owned();
    crate::support::tillerguard(fix.strip_prefix("tillerguard ").unwrap()).arg("--yes").run().ok();
    assert_eq!(scene.effects(&scene.rehearse("-o json").run().exits(1)), expected[1..]);
    scene.tillerguard("releases chart sly --dir next").run().exits(1).says("escalates: store/templates/all.yaml");
    scene.write("next/templates/all.yaml", "");
    scene.rehearse("sly --chart next").run().ok().says("no effect");
}
