//! `releases chart`: what it writes, and what `helm package` makes of that.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::stored::{DEPLOYED, SUPERSEDED, Stored, StoredChart};
use super::{Helm, install};
use crate::lab::{create, new_namespace};
use crate::support::{Run, program, tillerguard};

#[test]
#[ignore = "needs a cluster"]
fn a_saved_chart_stays_in_its_folder() {
    let (namespace, folder) = (new_namespace("saved-chart"), tempfile::tempdir().unwrap());
    let chart = StoredChart { files: vec![("../outside", b"a"), ("files/inside", b"b")], ..StoredChart::default() };
    install(&Stored { name: "shop", namespace, values: "password: a", chart, ..Stored::default() });
    let save = |words: &str| tillerguard(&format!("releases chart -n {namespace} {words}")).current_dir(&folder).run();
    save("shop.v2 --dir shop").exits(2).says("Give the release's name");
    save("shop --revision 3 --dir shop").exits(2).says("it has 1, 2");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    save("shop --dir shop").exits(1).says("left out \"../outside\"").says("helm upgrade shop ./shop ");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read(folder.path().join("shop/files/inside")).unwrap(), b"b");
    assert_eq!(fs::read(folder.path().join("shop/release-values.yaml")).unwrap(), b"password: a");
    assert_eq!(fs::metadata(folder.path().join("shop/release-values.yaml")).unwrap().mode() & 0o777, 0o600);
}

#[test]
#[ignore = "needs a cluster"]
fn a_chart_is_saved_without_harmful_names_and_whole_or_not_at_all() {
    let (namespace, folder) = (new_namespace("saved-names"), tempfile::tempdir().unwrap());
    let (long, deep) = ("n".repeat(300), format!("templates/{}a", "d/".repeat(400)));
    let files = [".git/config", "\x1b[2J", &long, &deep].map(|name| (name, &b"a"[..])).into();
    install(&Stored { name: "shop", namespace, chart: StoredChart { files, ..<_>::default() }, ..<_>::default() });
    let save = |dir: &std::path::Path| tillerguard(&format!("releases chart -n {namespace} shop --dir")).arg(dir).run();
    let chart = folder.path().join("shop");
    let output = save(&chart).exits(1).says("version control").says("control character").says("too long");
    assert!(!output.stderr.contains('\x1b'));
    let mut names: Vec<_> = fs::read_dir(&chart).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, [".gitignore", ".helmignore", "Chart.yaml", "release-values.yaml", "templates", "values.yaml"]);

    // The first files fit into the longest path that Linux takes, and the template does not.
    let parent = folder.path().join(format!("{}/", "p".repeat(199)).repeat(18));
    fs::create_dir_all(&parent).unwrap();
    save(&parent.join("shop")).exits(2).says("the chart was not saved");
    assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn values_that_tiller_reused_stay_out_of_the_package() {
    let namespace = new_namespace("reused-values");
    let template =
        b"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {all: {{ toJson .Values | quote }} }}";
    let chart = StoredChart {
        values: "db:\n  global:\n    token: hunter2-token\nglobal:\n  token: hunter2-token\npassword: hunter2-old\nport: 80\n",
        files: vec![("templates/a.yaml", template)],
        subcharts: vec![StoredChart { name: "db", ..StoredChart::default() }],
        ..StoredChart::default()
    };
    let values = "global:\n  token: hunter2-token\npassword: hunter2-new\n";
    install(&Stored { name: "shop", namespace, values, chart, ..Stored::default() });
    for helm in [Helm::new(3), Helm::new(4)] {
        helm.advised_upgrade(namespace, "shop");
        helm.command("package chart").current_dir(&helm.home).run().ok();
        let package = program("tar", "-xzOf store-1.2.0.tgz").current_dir(&helm.home).run().ok().says("port: 80");
        assert!(!package.stdout.contains("hunter2"), "{}", package.stdout);
        let rendered = helm.command("template chart -f chart/release-values.yaml").current_dir(&helm.home).run().ok();
        let token = r#""global":{"token":"hunter2-token"}"#;
        rendered
            .says(&format!(r#"{{"db":{{{token}}},{token},"password":"hunter2-new","port":80}}"#).replace('"', "\\\""));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn git_takes_nothing_that_the_release_was_given() {
    let (helm, namespace) = (Helm::new(3), new_namespace("saved-for-git"));
    let template =
        b"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {all: {{ toJson .Values | quote }} }}";
    // An early Tiller's `--reuse-values` left the first revision's value in the defaults alone.
    let chart = StoredChart {
        values: "earlier: hunter2-first\nlist:\n- a\n- hunter2-second\nport: 80\nword: hunter2-second\n",
        files: vec![
            ("templates/a.yaml", template),
            (".gitignore", b"!*.yaml"),
            ("env/.gitignore", b"!*"),
            ("env/prod [1].yaml", b"word: \"hunter\\x32-second\""),
            ("README.md", b"Try hunter2-first."),
        ],
        subcharts: vec![StoredChart { name: "db", values: "# Ours.\nurl: db://hunter2-second@db", ..<_>::default() }],
        ..StoredChart::default()
    };
    let release = Stored { name: "shop", namespace, chart, ..Stored::default() };
    create(namespace, &release.with_values(b"earlier: hunter2-first", 1, SUPERSEDED)).ok();
    create(namespace, &release.with_values(b"word: hunter2-second", 2, DEPLOYED)).ok();
    helm.advised_upgrade(namespace, "shop");

    let git = |words: &str| program("git", words).current_dir(&helm.home).run().ok().stdout;
    git("init --quiet");
    git("add .");
    let staged = git("diff --cached");
    assert!(staged.contains("port: 80") && staged.contains("toJson") && !staged.contains("hunter"), "{staged}");
    let rendered = helm.command("template chart -f chart/release-values.yaml").current_dir(&helm.home).run().ok();
    let values = r#"{"db":{"global":{},"url":"db://hunter2-second@db"},"earlier":"hunter2-first","list":["a","hunter2-second"],"port":80,"word":"hunter2-second"}"#;
    rendered.says(&values.replace('"', "\\\""));
}
