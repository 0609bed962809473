use proptest::prelude::*;

use super::*;
use crate::release::rights::{Scope, ordinary_rules, rule};
use crate::release::testing::{objects, release};
use crate::testing::seeded;

const RBAC: &str = "apiVersion: rbac.authorization.k8s.io/v1";
const JOB: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: clean}}";

fn served() -> Served {
    let mut served = Served::default();
    for (version, kinds) in [
        ("v1", &["Secret", "Pod", "!Namespace"][..]),
        ("batch/v1", &["Job"]),
        ("policy/v1beta1", &["!PodSecurityPolicy"]),
        ("rbac.authorization.k8s.io/v1", &["Role", "RoleBinding", "!ClusterRole", "!ClusterRoleBinding"]),
    ] {
        for entry in kinds {
            let kind = entry.trim_start_matches('!');
            let resource = json!({"name": kind.to_lowercase() + "s", "kind": kind, "namespaced": kind == *entry});
            served.add(version, &json!({"resources": [resource]}));
        }
    }
    served
}

fn revision(manifest: &str, hooks: &[(&[Event], &str)]) -> Revision {
    let hook = |(events, manifest): &(&[Event], &str)| Hook {
        manifest: (*manifest).into(),
        events: events.iter().map(|event| i32::from(*event)).collect(),
        ..Hook::default()
    };
    Revision::read(Release { hooks: hooks.iter().map(hook).collect(), ..release(manifest) })
}

/// A screen that has looked up what it needs among the `live` objects.
fn screen(rights: TillerRights, live: &str, revisions: &[&Revision]) -> Screen {
    let (served, mut screen) = (served(), Screen::new(Arc::new(rights)));
    let destination = Destination { served: &served, live: &LiveObjects::default(), namespace: "apps" };
    let live: HashMap<_, _> = objects(live).into_iter().map(|one| (destination.place(&one).unwrap(), one)).collect();
    for revision in revisions.iter().flat_map(|revision| [revision; 2]) {
        for address in screen.to_look_up(revision, &served) {
            screen.live.insert(address.clone(), live.get(&address).cloned());
        }
    }
    screen
}

fn screened(manifest: &str, hooks: &[(&[Event], &str)], live: &str) -> Screened {
    let revision = revision(manifest, hooks);
    screen(TillerRights::default(), live, &[&revision]).apply_to_current(&revision, &served())
}

fn role(kind: &str, metadata: &str, rule: &str) -> String {
    format!("{{{RBAC}, kind: {kind}, metadata: {{name: reader, {metadata}}}, rules: [{{apiGroups: [''], {rule}}}]}}")
}

fn binding(kind: &str, metadata: &str, role: &str) -> String {
    format!(
        "{{{RBAC}, kind: {kind}, metadata: {{{metadata}}}, roleRef: {{{role}}}, subjects: [{{kind: User, name: eve}}]}}"
    )
}

#[test]
fn what_tiller_could_not_write_is_lost() {
    let admin = "kind: ClusterRole, name: cluster-admin";
    let wide = format!(
        "{{{RBAC}, kind: ClusterRole, metadata: {{name: cluster-admin}}, rules: [{{apiGroups: ['*'], resources: ['*'], verbs: ['*']}}]}}"
    );
    for (manifest, reason) in [
        (binding("ClusterRoleBinding", "name: a", admin), "to give ClusterRole cluster-admin to User eve"),
        (binding("ClusterRoleBinding", "generateName: a-", admin), "create clusterrolebindings"),
        (binding("RoleBinding", "name: a", admin), "bind clusterroles"),
        (binding("RoleBinding", "generateName: a-", admin), "bind clusterroles"),
        (binding("RoleBinding", "name: a", "kind: ClusterRole, name: not-yet"), "bind clusterroles"),
        (role("Role", "", "resources: [namespaces], verbs: [patch]"), "patch namespaces"),
        ("{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: other}}".into(), "create secrets in other"),
        ("{apiVersion: later.io/v1, kind: Thing, metadata: {name: a}}".into(), "create *.later.io"),
        ("{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {hostPID: true}}".into(), "use podsecuritypolicys"),
        (format!("{{{RBAC}, kind: ClusterRoleList, items: [{{metadata: {{name: a}}}}]}}"), "create clusterroles"),
        ("kind: [".into(), "can't be read"),
    ] {
        for lost in [screened(&manifest, &[], &wide), screened("", &[(&[Event::PreDelete], &manifest)], &wide)] {
            assert!(lost.losses.len() == 1 && lost.losses[0].message.contains(reason), "{manifest}: {:?}", lost.losses);
            assert_eq!((lost.revision.release.manifest.trim(), lost.revision.release.hooks.len()), ("", 0));
        }
    }
}

#[test]
fn an_ordinary_release_stays_byte_for_byte() {
    let role = role("Role", "", "resources: [pods], verbs: [get]");
    let manifest = format!("# a\n{role}\n---\n{}\n", binding("RoleBinding", "name: a", "kind: Role, name: reader"));
    let hooks: [(&[Event], &str); 1] = [(&[Event::PreDelete], JOB)];
    let screened = screened(&manifest, &hooks, "");
    assert!(screened.losses.is_empty() && screened.notes.is_empty());
    assert!(screened.revision.release == revision(&manifest, &hooks).release);
}

#[test]
fn a_right_counts_only_if_every_tiller_of_the_namespace_has_it() {
    let revision = revision("{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: other}}", &[]);
    let (admin, narrow) =
        ((Scope::Cluster, vec![rule("*", &["*"], &["*"])]), (Scope::namespace("apps"), ordinary_rules()));
    let concerns = |accounts| screen(TillerRights { accounts }, "", &[&revision]).concerns(&revision, &served());
    assert!(!concerns(vec![vec![admin.clone()]]));
    assert!(concerns(vec![vec![admin], vec![narrow]]));
}

#[test]
fn an_object_passes_only_if_the_live_one_agrees() {
    let reader = |metadata: &str, more: &str| {
        role("ClusterRole", metadata, &format!("resources: [secrets], verbs: [get], {more}"))
    };
    let stub = |kind: &str, more: &str| {
        format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a, namespace: other}}, {more}}}")
    };
    let bound = |group: &str| {
        binding("ClusterRoleBinding", "name: a", &format!("apiGroup: {group}, kind: ClusterRole, name: a"))
    };
    for (document, live, doubt) in [
        (reader("", ""), reader("uid: a, labels: {app.kubernetes.io/managed-by: Helm}", ""), ""),
        (reader("labels: {heritage: Helm}", ""), reader("labels: {heritage: Tiller, release: shop}", ""), ""),
        (stub("Secret", "stringData: {a: b}"), stub("Secret", "type: Opaque, data: {a: Yg==}"), ""),
        (bound("''"), bound("rbac.authorization.k8s.io"), ""),
        (reader("", ""), reader("", "resourceNames: [one]"), "differs in rules"),
        (reader("", ""), reader("labels: {app: other}", ""), "differs in metadata"),
        (reader("labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}", ""), reader("", ""), "metadata"),
        (stub("Secret", ""), stub("Secret", "data: {a: Yg==}"), "differs in data"),
        (stub("Secret", "data: {a: null}"), stub("Secret", "data: {a: Yg==}"), "differs in data"),
        (stub("Pod", "spec: {hostname: a}"), stub("Pod", "spec: {hostname: a, containers: [{name: a}]}"), "in spec"),
        (stub("Secret", "immutable: null"), stub("Secret", "immutable: false"), "differs in immutable"),
        (stub("Namespace", ""), stub("Namespace", ""), "differs in metadata"),
        (reader("", ""), reader("labels: {release: shop, kubernetes.io/bootstrapping: a}", ""), "Kubernetes' own"),
        (reader("", ""), reader("labels: {release: shop, tillerguard.dev/setup: a}", ""), "tillerguard's own"),
    ] {
        let Screened { losses, revision, .. } = screened(&document, &[], &live);
        assert_eq!(
            losses.iter().filter(|loss| loss.message.contains(doubt)).count(),
            usize::from(!doubt.is_empty()),
            "{document} {losses:?}"
        );
        assert_eq!(revision.release.manifest, if doubt.is_empty() { &document } else { "" });
    }
}

#[test]
fn a_labelled_object_keeps_what_is_true_and_no_live_value_is_copied() {
    let secret = |data| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: a, namespace: other, labels: {{release: shop}}}}, data: {data}}}"
        )
    };
    let narrowed =
        screened(&secret("{same: YQ==, guess: Yg==}"), &[], &secret("{same: YQ==, guess: Yw==, more: ZA==}"));
    assert_eq!(narrowed.losses.len(), 1);
    assert_eq!(objects(&narrowed.revision.release.manifest), objects(&secret("{same: YQ==}")));
}

#[test]
fn an_event_loses_all_its_hooks_and_the_others_keep_theirs() {
    use Event::{CrdInstall, PostDelete, PreDelete, PreInstall};
    let role = role("ClusterRole", "", "resources: [nodes], verbs: [list]");
    let hooks: [(&[Event], &str); 5] = [
        (&[PreDelete], &role),
        (&[PreDelete], JOB),
        (&[PreDelete, PostDelete], JOB),
        (&[PreInstall], &role),
        (&[CrdInstall], &role),
    ];
    let screened = screened("", &hooks, "");
    let events: Vec<Vec<Event>> = screened.revision.release.hooks.iter().map(|hook| hook.events().collect()).collect();
    assert_eq!(events, [[PostDelete], [CrdInstall]]);
    assert_eq!(screened.losses.len(), 1, "Helm 3 would never have run the install hook");
}

#[test]
fn a_chart_that_asks_which_helm_renders_it_is_reported() {
    let binding = binding("ClusterRoleBinding", "name: a", "kind: ClusterRole, name: cluster-admin");
    for (template, count) in [
        (format!("{{{{ if ne .Release.Service \"Tiller\" }}}}{binding}{{{{ end }}}}"), 1),
        (format!("{{{{ if eq .Release.Service \"Helm\" }}}}{JOB}{{{{ end }}}}"), 0),
        (format!("{{{{ $by := .Release.Service }}}}{{{{ if eq $by \"Helm\" }}}}{binding}{{{{ end }}}}"), 1),
        (format!("# {{{{ .Release.Service }}}}\n{binding}"), 0),
    ] {
        let mut release = release("");
        release
            .chart
            .templates
            .push(crate::release::helm2::ChartFile { name: "templates/a.yaml".into(), data: template.into() });
        assert_eq!(Screen::new(Arc::default()).chart_findings(&Revision::read(release), &served()).len(), count);
    }
}

#[test]
fn an_older_revision_keeps_a_current_object_that_the_user_may_not_read() {
    let [old, current] =
        ["'*'", "get"].map(|verb| role("ClusterRole", "", &format!("resources: [nodes], verbs: [{verb}]")));
    let older = revision(&old, &[]);
    let mut screen = screen(TillerRights::default(), "", &[&older]);
    screen.live.values_mut().for_each(|object| *object = Some(Value::Null));
    screen.set_current(&revision(&current, &[]), &served());
    assert_eq!(objects(&screen.apply_to_other(&older, &served()).revision.release.manifest), objects(&current));
}

fn any_role() -> impl Strategy<Value = String> {
    let pick = |words: &'static [&'static str]| prop::sample::select(words);
    (pick(&["", "labels: {release: shop}"]), pick(&["get", "'*'", "get, list"]), pick(&["", "resourceNames: [a]"]))
        .prop_map(|(metadata, verbs, names)| {
            role("ClusterRole", metadata, &format!("resources: [secrets], verbs: [{verbs}], {names}"))
        })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_revision_holds_other_rules_than_the_live_ones(
        old in any_role(), deployed in prop::option::of(any_role()), live in prop::option::of(any_role()),
    ) {
        let (old, deployed, live) = (revision(&old, &[]), revision(&deployed.unwrap_or_default(), &[]), live.unwrap_or_default());
        let mut screen = screen(TillerRights::default(), &live, &[&old, &deployed]);
        let deployed = screen.apply_to_current(&deployed, &served()).revision;
        screen.set_current(&deployed, &served());
        let old = screen.apply_to_other(&old, &served()).revision;
        let rules = |manifest: &str| objects(manifest).pop().map(|mut role| role["rules"].take());
        // Where only the deployed revision held the role, a rollback would delete it.
        prop_assert_eq!(rules(&old.release.manifest), rules(&deployed.release.manifest));
        prop_assert!([None, rules(&live)].contains(&rules(&old.release.manifest)));
    }
}
