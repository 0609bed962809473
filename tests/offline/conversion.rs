//! What `post-render` and `releases chart` refuse before they need a cluster.

use crate::support::{Run, tillerguard};

#[test]
fn post_render_names_the_template_that_it_cannot_read_and_prints_nothing() {
    let rendered = "kind: A\n---\n# Source: shop/templates/a.yaml\nkind: B\npassword: hunter2: x\n";
    let output = tillerguard("post-render -n apps").feed(rendered).exits(2).says("shop/templates/a.yaml, line 2");
    assert!(output.stdout.is_empty() && !output.stderr.contains("hunter2"));
}

#[test]
fn post_render_never_takes_tillers_namespace_for_the_releases() {
    tillerguard("post-render").env("TILLER_NAMESPACE", "kube-system").run().exits(2).says("--namespace");
}

#[test]
fn a_chart_is_never_saved_over_other_files() {
    tillerguard("releases chart shop --dir examples").run().exits(2).says("examples is not an empty folder");
}

#[test]
fn the_plugin_is_never_written_beside_other_plugins() {
    let folder = tempfile::tempdir().unwrap();
    let write = || tillerguard("post-render --write-plugin").arg(folder.path()).run();
    for _ in 0..2 {
        write().ok().says(&format!("HELM_PLUGINS={} helm upgrade", folder.path().display()));
    }
    std::fs::create_dir(folder.path().join("diff")).unwrap();
    write().exits(2).says("Give a new folder");
}

#[test]
fn post_render_never_shows_helms_token() {
    let help = tillerguard("post-render --help").env("HELM_KUBETOKEN", "hunter2").run().ok().says("HELM_KUBETOKEN");
    assert!(!help.stdout.contains("hunter2"));
}
