use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use proptest::prelude::*;
use prost::Message;
use serde_json::{Value, json};

use super::convert::chart_files::ChartFiles;
use super::convert::hazards;
use super::convert::revision::{Converted, Revision};
use super::helm2::{ChartFile, Event, Hook, Release, Status, StoredChart, TestRun, Timestamp};
use super::helm3::Helm3Record;
use super::packing;
use super::testing::{OLD_OBJECTS, live, release, serving, today};
use crate::finding::Rule;
use crate::json::text;
use crate::testing::seeded;
use crate::yaml::YamlReader;

fn convert(release: &Release) -> anyhow::Result<Converted> {
    Revision::read(release.clone()).convert(&today(), &live(""))
}

fn content(secret: &Value) -> Value {
    let packed = BASE64_STANDARD.decode(text(&secret["data"]["release"])).unwrap();
    serde_json::from_slice(&packing::unpack(&packed).unwrap()).unwrap()
}

fn file(name: &str, data: impl Into<Vec<u8>>) -> ChartFile {
    ChartFile { name: name.into(), data: data.into() }
}

fn hook(events: &[Event], manifest: &str) -> Hook {
    let events = events.iter().map(|event| *event as i32).collect();
    Hook { name: "job".into(), events, manifest: manifest.into(), ..Hook::default() }
}

fn subchart(name: &str, values: &str) -> StoredChart {
    let mut chart = StoredChart::default();
    (chart.metadata.name, chart.values.raw) = (name.into(), values.into());
    chart
}

#[test]
fn unpacks_with_or_without_gzip_and_names_what_it_cannot() {
    let release = release("kind: A");
    assert_eq!(Release::unpack(release.pack().as_bytes()).unwrap(), release);
    assert_eq!(Release::unpack(BASE64_STANDARD.encode(release.encode_to_vec()).as_bytes()).unwrap(), release);
    let fault = |record: &str| Release::unpack(record.as_bytes()).unwrap_err().to_string();
    assert_eq!(fault("?"), "its record is not base64");
    assert_eq!(fault(""), "its record is not a Helm 2 release");
    assert_eq!(fault(&release.pack()[..24]), "its record is damaged");
    let member = BASE64_STANDARD.decode(packing::pack(&vec![0; 1 << 20], Compression::fast())).unwrap();
    assert_eq!(fault(&BASE64_STANDARD.encode(member.repeat(33))), "its record unpacks to more than 32 MiB");
}

#[test]
fn converts_the_whole_record() {
    let mut old = release("# as is\nkind:  Unknown");
    old.info.state.set_code(Status::Deleted);
    (old.info.state.notes, old.info.description) = (b"Enjoy".into(), b"Deletion complete".into());
    old.info.deleted = Some(Timestamp { seconds: 1_600_000_000, nanos: 0 });
    old.info.state.last_tests.results = vec![TestRun { name: "job".into(), status: 2, ..TestRun::default() }];
    old.config.raw = "debug: no\nmode: 0755\ngone: null".into();
    old.chart.values.raw = "db: {port: 1, user: null}".into();
    old.chart.subcharts = vec![subchart("db", "{port: 2, user: a, size: 3, unset: null}"), subchart("bare", "")];
    old.chart.subcharts[0].subcharts = vec![subchart("common", "a: b")];
    (old.chart.templates, old.chart.files) = (vec![file("templates/a", "a")], vec![file("b", [255])]);
    old.hooks = vec![
        Hook { weight: -5, delete_policies: vec![0, 2], ..hook(&[Event::Test, Event::TestFailure], "kind: Pod") },
        hook(&[Event::PreInstall], "apiVersion: policy/v1beta1\nkind: PodSecurityPolicy"),
    ];
    let Converted { secret, notes } = convert(&old).unwrap();
    let labels =
        json!({"owner": "helm", "name": "shop", "version": "7", "status": "uninstalled", "createdAt": "1500000000"});
    assert_eq!(
        secret["metadata"],
        json!({"name": "sh.helm.release.v1.shop.v7", "namespace": "apps", "labels": labels})
    );
    let expected = json!({
        "name": "shop", "namespace": "apps", "version": 7, "manifest": "# as is\nkind:  Unknown",
        "info": {
            "last_deployed": "2017-07-14T02:40:00.12Z", "deleted": "2020-09-13T12:26:40Z", "status": "uninstalled",
            "description": "Deletion complete", "notes": "Enjoy",
        },
        "config": {"debug": false, "mode": 493, "gone": null},
        "chart": {
            "metadata": {"apiVersion": "v1", "name": "store", "version": "1.2.0", "type": "application"},
            "values": {"db": {"port": 1, "user": null, "size": 3, "common": {"a": "b"}}}, "lock": null, "schema": null,
            "templates": [{"name": "templates/a", "data": "YQ=="}], "files": [{"name": "b", "data": "/w=="}],
        },
        "hooks": [{
            "name": "job", "manifest": "kind: Pod", "weight": -5, "events": ["test", "test-failure"],
            "delete_policies": ["hook-succeeded", "before-hook-creation"], "last_run": {"phase": "Failed"},
        }],
    });
    assert_eq!(content(&secret), expected);
    assert_eq!(notes.iter().map(|note| note.rule).collect::<Vec<_>>(), [Rule::NoSuccessor]);
}

#[test]
fn refuses_what_helm_3_could_not_read() {
    let fault = |change: fn(&mut Release)| {
        let mut old = release("");
        change(&mut old);
        format!("{:#}", convert(&old).err().unwrap())
    };
    assert!(fault(|old| old.name = "a".repeat(54)).contains("at most 53"));
    assert!(fault(|old| old.namespace = "../x".into()).contains("no valid namespace"));
    assert!(fault(|old| old.config.raw = "- a".into()).contains("its values can't be read"));
}

#[test]
fn gives_up_chart_files_before_it_refuses_a_large_record() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut old = release("");
    old.chart.templates = vec![file("templates/a", "a")];
    old.chart.files = vec![file("noise", std::iter::repeat_with(|| random.u8(..)).take(770_000).collect::<Vec<_>>())];
    let Converted { secret, notes } = convert(&old).unwrap();
    assert_eq!(content(&secret)["chart"]["files"], json!([]));
    assert_eq!(content(&secret)["chart"]["templates"][0]["name"], "templates/a");
    assert_eq!(notes.iter().map(|note| note.rule).collect::<Vec<_>>(), [Rule::TooLarge]);

    old.manifest = format!("# {}", BASE64_STANDARD.encode(old.chart.files.remove(0).data));
    assert!(convert(&old).err().unwrap().to_string().contains("too large for a Secret"));
}

#[test]
fn knows_its_copy_after_helm_has_written_it_again() {
    let mut old = release("");
    old.config.raw = "id: 9007199254740993".into();
    let rewritten = |change: fn(&mut Value)| {
        let mut record = content(&convert(&old).unwrap().secret);
        (record["config"]["id"], record["info"]["deleted"]) = (json!(9_007_199_254_740_992_u64), json!(""));
        record["info"]["last_deployed"] = "2017-07-14T04:40:00.12+02:00".into();
        change(&mut record);
        let packed = packing::pack(record.to_string().as_bytes(), Compression::best());
        let record = Helm3Record::of_secret(&json!({"data": {"release": BASE64_STANDARD.encode(packed)}})).unwrap();
        (record.is_revision(&old), record.is_untouched_copy_of(&old))
    };
    assert_eq!(rewritten(|_| {}), (true, true));
    assert_eq!(rewritten(|record| record["info"]["status"] = "superseded".into()), (true, false));
    assert_eq!(rewritten(|record| record["info"]["last_deployed"] = "2024-01-01T00:00:00Z".into()), (false, false));
    assert_eq!(rewritten(|record| record["config"]["id"] = 1.into()), (false, false));
}

#[test]
fn finds_removed_apis_where_tiller_would_send_them() {
    let object = |name| format!("{{apiVersion: apps/v1beta1, kind: Deployment, metadata: {{name: {name}}}}}");
    let mut old = release(&object("web"));
    old.hooks = vec![hook(&[Event::PreInstall], &object("past")), hook(&[Event::PreDelete], &object("ahead"))];
    let found = hazards::removed_apis(&Revision::read(old), &today());
    assert_eq!(
        found.iter().map(|found| found.object.to_string()).collect::<Vec<_>>(),
        ["Deployment apps/web", "Deployment apps/ahead"]
    );
}

#[test]
fn warns_of_what_no_record_can_mend() {
    let mut old = release(
        "
{apiVersion: apps/v1beta1, kind: Deployment, metadata: {name: implied}, spec: {template: {metadata: {labels: {by: Tiller}}}}}
---
{apiVersion: apps/v1beta1, kind: Deployment, metadata: {name: live}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: free}, spec: {selector: {}, template: {metadata: {labels: {by: Tiller}}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{metadata: {labels: {by: Tiller}}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: loose, annotations: {helm.sh/resource-policy: Keep}}}
---
{apiVersion: v1, kind: Service, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}
---
{apiVersion: gone.test/v1, kind: Widget, metadata: {name: orphan}}",
    );
    old.hooks = vec![hook(&[Event::CrdInstall], "{kind: CustomResourceDefinition, metadata: {name: widgets}}")];
    old.chart.values.raw = "# stamp: {{ .Release.Time }}".into();
    old.chart.templates = vec![file("templates/quiet", ".Release.Time {{- /* .Release.Time */}}")];
    old.chart.subcharts = vec![subchart("db", "tag: '{{ $.Capabilities.TillerVersion }}'")];
    old.chart.subcharts[0].templates = vec![file("templates/job", "{{ .Release.Time.Seconds }}")];
    let live = live(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: live}, spec: {selector: {matchLabels: {by: Tiller}}}}",
    );
    let found = hazards::of(&Revision::read(old), &today(), &live);
    let expected = [
        "crd-install CustomResourceDefinition widgets",
        "frozen-label Deployment apps/implied",
        "frozen-label Deployment apps/live",
        "frozen-label StatefulSet apps/db",
        "removed-value store/charts/db/templates/job",
        "removed-value store/charts/db/values.yaml",
        "resource-policy Service apps/loose",
        "unserved-kind Widget orphan",
    ];
    assert_eq!(found.iter().map(|found| format!("{} {}", found.rule, found.object)).collect::<Vec<_>>(), expected);
}

#[test]
fn warns_of_blank_keys_that_have_been_filled() {
    let secret = |data| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: tls}}, data: {{{data}}}}}");
    let revision = Revision::read(release(&secret("a: null, b: '', c: '', d: eA==")));
    let found = hazards::of(&revision, &today(), &live(&secret("a: eQ==, b: eQ==, c: '', d: eQ==")));
    assert!(found[0].message.starts_with("the chart leaves a, b blank"), "{found:?}");
    assert_eq!(hazards::of(&revision, &today(), &live("")), []);
}

#[test]
fn warns_of_an_ingress_only_while_two_groups_serve_it() {
    let revision = Revision::read(release("{apiVersion: extensions/v1beta1, kind: Ingress, metadata: {name: web}}"));
    assert_eq!(hazards::of(&revision, &serving(OLD_OBJECTS), &live(""))[0].rule, Rule::TwoIngressGroups);
    assert_eq!(hazards::of(&revision, &today(), &live("")), []);
}

#[test]
fn warns_of_each_other_kind_in_two_groups() {
    let moves = ["Deployment apps/v1", "DaemonSet apps/v1", "ReplicaSet apps/v1", "NetworkPolicy networking.k8s.io/v1"];
    for (kind, new) in
        moves.into_iter().chain(["PodSecurityPolicy policy/v1beta1"]).filter_map(|one| one.split_once(' '))
    {
        let both = ["extensions/v1beta1", new].map(|version| format!("{{apiVersion: {version}, kind: {kind}}}"));
        for manifest in &both {
            let revision = Revision::read(release(manifest));
            assert_eq!(hazards::of(&revision, &serving(&both.join("\n---\n")), &live(""))[0].rule, Rule::TwoGroups);
            assert_eq!(hazards::of(&revision, &serving(manifest), &live("")), []);
        }
    }
}

fn files_of(release: &Release) -> ChartFiles {
    ChartFiles::of(release, <_>::default()).unwrap()
}

#[test]
fn saves_a_chart_whose_requirements_match_its_subcharts() {
    let mut old = release("");
    let required = "dependencies: [{name: redis, alias: cache, version: 1.x}, {name: switched-off}]";
    old.chart.files = vec![file("requirements.yaml", required), file("requirements.lock", "stale")];
    old.chart.subcharts = vec![subchart("cache", "a: b")];
    let ChartFiles { files, refused, .. } = files_of(&old);
    let names = ".gitignore .helmignore Chart.yaml charts/cache/Chart.yaml charts/cache/values.yaml release-values.yaml \
                 requirements.yaml values.yaml";
    assert_eq!(files.keys().collect::<Vec<_>>(), names.split(' ').collect::<Vec<_>>());
    assert_eq!(files["requirements.yaml"], b"dependencies:\n  - name: cache\n    version: \"1.x\"\n");
    assert!(refused.is_empty());
}

#[test]
fn saves_no_file_outside_the_chart_or_over_another() {
    let mut old = release("");
    let (long, deep) = ("n".repeat(256), "d/".repeat(500) + "f");
    let outside = ["../up", "/root", "a/../../up", "a\\b", ""];
    let taken = ["Chart.yaml", "values.yaml/below", "templates", ".helmignore/a"];
    let harmful =
        [".git/config", "a/.GIT", ".g\u{200c}it./hooks/a", ".hg/hgrc", "\x1b[2J", "a\nb", "a\0", &long, &deep];
    let bad = [&outside[..], &taken, &harmful].concat();
    old.chart.templates = vec![file("templates/a", ""), file("a/.gitignore", ""), file(&"é".repeat(127), "")];
    old.chart.files = bad.iter().map(|name| file(name, "")).collect();
    old.chart.subcharts = vec![subchart("../..", "")];
    let chart = files_of(&old);
    let refused: Vec<&str> = chart.refused.iter().map(|file| file.path.as_str()).collect();
    assert_eq!(refused, [&bad[..], &["charts/../../Chart.yaml", "charts/../../values.yaml"]].concat());
    assert_eq!(chart.files.len(), 8);
}

#[test]
fn saves_none_of_the_releases_values_as_the_charts_defaults() {
    let mut old = release("");
    old.config.raw =
        "{password: new, pin: 2, keys: [a], gone: null, tls: true, global: {token: t}, db: {user: u}}".into();
    old.chart.values.raw =
        "{password: earlier, pin: 1, keys: [b], gone: {a: b}, tls: true, port: 80, global: {token: t},
        db: {user: u, size: 1, global: {token: t, zone: z}, common: {global: {token: t}}}}"
            .into();
    old.chart.subcharts = vec![StoredChart { subcharts: vec![subchart("common", "")], ..subchart("db", "") }];
    old.chart.templates = vec![file("templates/a", "{{ .Values.password }}")];
    let saved = |old: &Release| files_of(old).files.remove("values.yaml").unwrap();
    let expected = json!({
        "password": "", "pin": 0, "keys": [], "gone": {}, "tls": true, "port": 80, "global": {"token": ""},
        "db": {"user": "", "size": 1, "global": {"token": "", "zone": "z"}, "common": {"global": {"token": ""}}},
    });
    assert_eq!(YamlReader::default().read(str::from_utf8(&saved(&old)).unwrap()).unwrap(), expected);

    for untouched in ["# By the chart's author.\npassword: changeme\n", "port:   80"] {
        old.chart.values.raw = untouched.into();
        assert_eq!(saved(&old), untouched.as_bytes());
    }
}

#[test]
fn a_default_that_holds_a_given_string_joins_the_releases_values() {
    let mut old = release("");
    old.config.raw = "{password: given-secret, db: {size: 2}}".into();
    old.chart.values.raw =
        "# Kept.\n# Try given-secret.\npassword: given-secret # Kept too.\nurl: 'db://given-secret@db'\n".into();
    old.chart.subcharts = vec![subchart("db", "{size: 1, args: [a, given-secret]}"), subchart("other", "a:   b")];
    let files = files_of(&old).files;
    let read = |path: &str| YamlReader::default().read(str::from_utf8(&files[path]).unwrap()).unwrap();
    assert_eq!(files["values.yaml"], b"# Kept.\npassword: \"\" # Kept too.\nurl: \"\"\n");
    assert_eq!(read("charts/db/values.yaml"), json!({"size": 1, "args": []}));
    assert_eq!(files["charts/other/values.yaml"], b"a:   b");
    let db = json!({"size": 2, "args": ["a", "given-secret"]});
    assert_eq!(
        read("release-values.yaml"),
        json!({"password": "given-secret", "db": db, "url": "db://given-secret@db"})
    );
}

#[test]
fn reads_past_a_stray_byte_in_a_comment_and_names_one_in_a_value() {
    let mut old = release("");
    old.config.raw = b"a: b # caf\xe9".into();
    let stored = Release::unpack(old.pack().as_bytes()).unwrap();
    assert_eq!(content(&convert(&stored).unwrap().secret)["config"], json!({"a": "b"}));
    old.config.raw = b"a: b\npassword: caf\xe9".into();
    let fault = format!("{:#}", convert(&old).err().unwrap());
    assert_eq!(fault, "its values can't be read: line 2: a byte is not UTF-8");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_damaged_record_is_refused_or_converts_to_its_own_copy(at: prop::sample::Index, byte: u8) {
        let mut old = release("apiVersion: apps/v1beta1\nkind: Deployment\nspec: {replicas: 1}");
        (old.config.raw, old.hooks) = ("a: [1.5, b]".into(), vec![hook(&[Event::Test], "kind: Pod")]);
        let mut bytes = old.encode_to_vec();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(damaged) = Release::unpack(BASE64_STANDARD.encode(bytes).as_bytes())
            && let Ok(converted) = Revision::read(damaged.clone()).convert(&<_>::default(), &<_>::default())
        {
            prop_assert!(Helm3Record::of_secret(&converted.secret).unwrap().is_untouched_copy_of(&damaged));
        }
    }
}
