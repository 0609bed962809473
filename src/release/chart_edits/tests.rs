use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::differences::{Step, at, between, is_same};
use super::live::{self, Missing};
use super::template::Template;
use super::*;
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::helm2::given_values::GivenStrings;
use crate::release::helm2::{ChartFile, Event, Hook};
use crate::release::testing::{self, today};
use crate::testing::seeded;

const PATH: &str = "templates/a.yaml";

fn edited(source: &str, edit: impl FnOnce(&mut Template)) -> String {
    let mut template = Template::new(PATH, source.as_bytes());
    edit(&mut template);
    template.text
}

fn converted(source: &str) -> String {
    edited(source, |template| apis::convert(template, &today()))
}

/// The draft that follows from one trial, in which the template renders as `trial`.
fn draft_of(template: &str, defaults: &str, trial: &str, live: &str) -> Draft {
    let mut release = testing::release("");
    release.chart.templates.push(ChartFile { name: PATH.into(), data: template.into() });
    release.chart.values.raw = defaults.into();
    let (served, objects) = (today(), testing::live(live));
    let destination = Destination { served: &served, live: &objects, namespace: "apps" };
    let chart = OriginalChart::new(&release, GivenStrings::default(), destination).unwrap();
    let (goal, force) = (Goal::new(&Rendering::read(live), destination, &[]), Force::default());
    let trial = Rendering::read(&format!("---\n# Source: store/{PATH}\n{trial}"));
    let trial = Comparison::new(&trial, &goal, &Screening::default(), destination);
    let edits = Edits::with_markers(&chart, &force).after(&chart, &force, &trial, Edits::propose(&chart, &trial));
    Draft::new(&chart, &goal, &force, &edits)
}

fn text_of(draft: &Draft) -> &str {
    str::from_utf8(&draft.files[PATH]).unwrap()
}

#[test]
fn restores_what_tiller_gave_only_where_an_action_reads_it() {
    for (source, expected) in [
        ("a: {{ .Release.Service }} # .Release.Service", "a: Tiller # .Release.Service"),
        ("a: {{- $root.Release.Service|quote }}", r#"a: {{- "Tiller"|quote }}"#),
        (r#"{{ "}} .Release.Service" }}{{/* }} .Release.Time */}}{{ .Values.Release.Service }}"#, ""),
        ("{{ .Release.Time.Seconds }}", "{{ (now | unixEpoch | int64) }}"),
        ("{{ if and .Release.IsInstall (eq .Release.Revision 1) }}", "{{ if and true (eq 1 1) }}"),
        ("{{ toYaml $.Values | sha256sum }}", r#"{{ toYaml (omit $.Values "tillerguard") | sha256sum }}"#),
        ("helm.sh/hook: {{ if .Release.IsInstall }}", ""),
    ] {
        let expected = if expected.is_empty() { source } else { expected };
        assert_eq!(edited(source, |template| builtins::restore(template, 1)), expected);
    }
}

#[test]
fn gives_each_call_of_to_yaml_its_line_break() {
    let restored = edited("{{ toYaml (default a b) | indent 2 }}{{ tpl (.a | toYaml) . }}", builtins::restore_to_yaml);
    assert_eq!(
        restored,
        r#"{{ toYaml (default a b) | printf "%s\n" | indent 2 }}{{ tpl (.a | toYaml | printf "%s\n") . }}"#
    );
}

#[test]
fn an_edited_body_is_what_the_record_becomes() {
    let ingress = "apiVersion: extensions/v1beta1\nkind: Ingress\nspec:\n  backend:\n    servicePort: 80\n    serviceName: a\n  \
                   rules:\n  - http:\n      paths:\n      - backend: # note\n          serviceName: b\n          servicePort: http\n";
    let autoscaler = "apiVersion: \"autoscaling/v2beta1\"\nkind: HorizontalPodAutoscaler\nspec:\n  metrics:\n  - type: Resource\n    \
                      resource:\n      name: cpu\n      targetAverageUtilization: 50\n  - type: Pods\n    pods:\n      \
                      metricName: a\n      targetAverageValue: 1k\n";
    let destination = Destination { served: &today(), live: &LiveObjects::default(), namespace: "apps" };
    for source in [ingress, autoscaler] {
        let expected =
            crate::release::convert::bodies::convert_all(&testing::parse(source), destination, &mut Vec::new());
        for spelled in [source.to_owned(), source.replace('\n', "\r\n")] {
            assert_eq!(testing::objects(&converted(&spelled)), testing::objects(&expected));
        }
    }
}

#[test]
fn a_kind_that_is_gone_is_rendered_only_where_it_is_served() {
    let source = "apiVersion: {{ .Values.api }}\nkind: PodSecurityPolicy\n";
    let expected = format!(
        "{{{{- if .Capabilities.APIVersions.Has \"policy/v1beta1/PodSecurityPolicy\" -}}}}\n{source}{{{{ end -}}}}\n"
    );
    assert_eq!(converted(source), expected);
}

#[test]
fn a_definition_moves_out_of_the_block_and_leaves_its_trimming_behind() {
    let enclosed = syntax::enclose("a\n{{- define \"b\" }}{{ if c }}d{{ end }}{{ end }}\ne", "if f");
    let expected = "{{- define \"b\" }}{{ if c }}d{{ end }}{{ end }}\n{{- if f -}}\na\n{{- /* Its definition is at the top. */}}\ne{{ end -}}\n";
    assert_eq!(enclosed, expected);
}

#[test]
fn a_value_comes_before_an_edit() {
    let object = |replicas: &str, image: &str, resources: &str| {
        format!(
            "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: a}}\nspec:\n  replicas: {replicas}\n  template:\n    spec:\n      \
             containers:\n      - name: a\n        image: {image}\n        resources: {resources}\n"
        )
    };
    let template = object("{{ .Values.count }}", "{{ .Values.image }}:{{ .Values.tag }}", "{{ toJson .Values.size }}");
    let defaults = "{other: 1, count: 1, image: a, tag: '1', size: {limits: {cpu: 1, memory: 1}}}";
    let (trial, live) = (object("1", "a:1", "{limits: {cpu: 1, memory: 1}}"), object("3", "b:2", "{limits: {cpu: 2}}"));
    let draft = draft_of(&template, defaults, &trial, &live);
    let size = json!({"limits": {"cpu": 2, "memory": null}});
    assert_eq!(
        draft.values,
        json!({"count": 3, "image": "b", "tag": "2", "size": size, "tillerguard": {"version": 1}})
    );
    assert_eq!(text_of(&draft), template);
}

#[test]
fn a_draw_gets_the_text_that_is_live_in_its_place() {
    let secret =
        |data: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData:\n  config: {data}\n");
    let template = secret(r#""{{ randAlpha 4 }}@{{ uuidv4 }}\nport={{ randNumeric 2 | lower }}""#);
    let (trial, live) = (secret(r#""tgmark00000@tgmark00001\nport=tgmark00002""#), secret(r#""one@two\nport=80""#));
    let draft = draft_of(&template, "", &trial, &live);
    assert_eq!(draft.values["tillerguard"]["values"], json!({"config": "one", "config-2": "two", "config-3": "80"}));
    assert!(text_of(&draft).contains(r#"port={{ (include "tillerguard.value" (list $ "config-3")) | lower }}"#));
}

#[test]
fn the_time_is_drawn_with_all_that_makes_a_text_of_it() {
    for (source, expected) in [
        (r#"{{ date "2006" (now) | quote }}"#, "{{ X | quote }}"),
        (r#"{{ $name := printf "a-%d" (now | unixEpoch | int64) }}"#, "{{ $name := X }}"),
        ("{{ (now | unixEpoch | int64) | add 1 }}", "{{ X }}"),
        (r#"{{ .Values.a | default (now | date "2006") }}"#, "{{ .Values.a | default (X) }}"),
        (r#"{{ include "a" (dict "b" .Release.Revision) }}"#, r#"{{ include "a" (dict "b" X) }}"#),
    ] {
        let draws = BTreeMap::from([((PATH.to_owned(), 0), draws::Draw::Marker(0))]);
        let marked = edited(source, |template| draws::replace(template, &draws, |_, _| String::new()));
        assert_eq!(marked.replace("\"tgmark00000\"", "X"), expected);
    }
}

#[test]
fn a_file_with_a_given_value_goes_to_git_only_if_it_is_rendered_in_the_open() {
    let file = |name: &str, data: &str| ChartFile { name: name.into(), data: data.into() };
    let mut release = testing::release("");
    release.config.raw = "word: given-word".into();
    release.chart.files = ["open/a", "secret", "unread"].map(|name| file(name, "given-word")).into();
    release.chart.templates = vec![
        file(PATH, r#"{{ .Files.Glob "open/*" }}"#),
        file("templates/b.yaml", r#"{{ .Files.Get "secret" | b64enc }}"#),
    ];
    let destination = Destination { served: &today(), live: &LiveObjects::default(), namespace: "apps" };
    let chart = OriginalChart::new(&release, GivenStrings::default(), destination).unwrap();
    assert_eq!(chart.private_files, ["secret", "unread"]);
    assert_eq!(chart.needed_private_files(), ["secret"].into());
}

#[test]
fn a_selector_goes_into_the_template_only_if_git_may_take_it() {
    let workload = |spec: &str| {
        format!("apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: a}}\nspec:\n{spec}  replicas: 1\n")
    };
    for (label, expected) in
        [("shop", "  selector:\n    matchLabels:\n      a: shop\n"), ("a-given-word", r#"(list $ "selector")"#)]
    {
        let live = workload(&format!("  selector: {{matchLabels: {{a: {label}}}}}\n"));
        let draft = draft_of(&workload(""), "", &workload(""), &live);
        assert!(text_of(&draft).contains(expected) && !text_of(&draft).contains("given"), "{}", text_of(&draft));
    }
}

#[test]
fn a_template_of_crd_install_hooks_becomes_a_file_of_crds() {
    let definition = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n\
                      metadata: {name: as.b.test, annotations: {helm.sh/hook: crd-install}}\n";
    let mut release = testing::release("");
    release.chart.templates.push(ChartFile { name: PATH.into(), data: definition.into() });
    let (path, events) = (format!("store/{PATH}"), vec![Event::CrdInstall.into()]);
    release.hooks.push(Hook { path, manifest: definition.into(), events, ..Hook::default() });
    let destination = Destination { served: &today(), live: &testing::live(definition), namespace: "apps" };
    let chart = OriginalChart::new(&release, GivenStrings::default(), destination).unwrap();
    assert_eq!(chart.definitions.keys().collect::<Vec<_>>(), ["crds/as.b.test.yaml"]);
    assert!(!chart.templates[PATH].text.contains("kind:"));
}

#[test]
fn follows_what_was_changed_live_and_nothing_that_the_server_did() {
    for (document, live, expected) in [
        (
            json!({"a": 1, "cpu": 0.5, "b": ""}),
            json!({"a": 2, "cpu": "500m", "b": "filled", "c": 1}),
            json!({"a": 2, "cpu": 0.5, "b": ""}),
        ),
        (
            json!({"data": {"a": "1", "b": "", "c": "1"}}),
            json!({"data": {"a": "1000m", "b": "2"}}),
            json!({"data": {"a": "1000m", "b": "2"}}),
        ),
        (
            json!({"env": [{"name": "a"}, {"name": "b"}]}),
            json!({"env": [{"name": "c"}, {"name": "b"}]}),
            json!({"env": [{"name": "b"}]}),
        ),
        (json!({"args": [1], "stray": 1}), json!({"args": [1, 2]}), json!({"args": [1, 2], "stray": 1})),
    ] {
        let mut document = json!({"spec": document});
        live::follow(&mut document, &json!({"spec": live}), Missing::Stays);
        assert_eq!(document["spec"], expected);
    }
}

fn any_object() -> impl Strategy<Value = Value> {
    let key = || prop::sample::select(vec!["name", "labels", "strategy", "a"]);
    let leaf = prop_oneof![(0..2).prop_map(Value::from), "[ab]".prop_map(Value::from)];
    let field = leaf.prop_recursive(3, 16, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key(), inner), 0..3).prop_map(Value::from_iter),
        ]
    });
    prop::collection::vec((key(), field), 0..3).prop_map(Value::from_iter)
}

/// As `tillerguard.keepField` does it.
fn set(object: &mut Value, path: &[Step], value: Value) {
    let mut parent = object;
    for step in path {
        parent = match (parent, step) {
            (Value::Array(list), Step::Name(name)) => list.iter_mut().find(|item| item["name"] == *name).unwrap(),
            (parent, Step::Name(key)) => &mut parent[key],
            (parent, Step::Index(index)) => &mut parent[*index],
        };
    }
    *parent = value;
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_differences_turn_one_object_into_the_other(rendered in any_object(), wanted in any_object()) {
        let mut pinned = rendered.clone();
        for difference in between(&rendered, &wanted) {
            prop_assert!(at(&rendered, &difference.path[..difference.path.len() - 1]).is_object());
            set(&mut pinned, &difference.path, difference.wanted);
        }
        prop_assert!(is_same(&pinned, &wanted), "{pinned}");
    }

    #[test]
    fn a_document_that_was_applied_whole_is_restored_to_the_live_object(document in any_object(), live in any_object()) {
        let (mut restored, live) = (json!({"spec": document}), json!({"spec": live}));
        let result = restored.clone();
        live::restore(&mut restored, &live, &result);
        prop_assert_eq!(restored, live);
    }

    #[test]
    fn no_text_makes_an_edit_panic(
        source in "(\\{\\{-? ?| ?-?\\}\\}|\n|\n  |---|\"|`|é|\\(|\\)|\\| |:= |/\\*|\\*/|end|if |define |now |printf |randAlpha |toYaml |\
                    quote|\\.Release\\.Time |kind: (Ingress|Deployment)|apiVersion: extensions/v1beta1|spec:|serviceName: |servicePort: ){0,30}"
    ) {
        let untouched = edited(&source, |template| draws::replace(template, &BTreeMap::new(), |_, _| String::new()));
        prop_assert_eq!(&untouched, &source);
        edited(&converted(&source), |template| {
            builtins::restore(template, 1);
            builtins::restore_to_yaml(template);
            apis::copy_selectors(template);
            template.empty("");
        });
    }
}
