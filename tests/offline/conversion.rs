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
