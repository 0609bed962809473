use k8s_openapi::api::rbac::v1::PolicyRule;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use super::*;
use crate::release::helm2::{Hook, Release};
use crate::release::served::Served;
use crate::testing::seeded;

fn rule(verbs: &[&str], group: &str, resource: &str) -> Value {
    json!({"verbs": verbs, "apiGroups": [group], "resources": [resource]})
}

fn role(kind: &str, name: &str, rules: &[Value]) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name}, "rules": rules})
}

fn binding(kind: &str, role: &str, user: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": "b"},
        "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}],
    })
}

/// The needs of a release in `shop`, whose Tiller has the ordinary rules there.
fn needs(objects: &[Value], hooks: &[Value], live: &[Value]) -> Needs {
    let in_shop = |object: &Value| {
        let mut object = object.clone();
        object["metadata"]["namespace"] = json!("shop");
        RbacObject::parse(object["kind"].as_str()?, &object).ok()
    };
    Needs::of(&claims(objects, hooks).unwrap(), &live.iter().filter_map(in_shop).collect())
}

fn claims(objects: &[Value], hooks: &[Value]) -> anyhow::Result<Claims> {
    let mut served = Served::default();
    let kinds = |kinds: &[(&str, bool)]| {
        let resource = |(kind, namespaced): &(&str, bool)| json!({"kind": kind, "name": kind.to_lowercase() + "s", "namespaced": namespaced});
        json!({"resources": kinds.iter().map(resource).collect::<Value>()})
    };
    let rbac = [("Role", true), ("RoleBinding", true), ("ClusterRole", false), ("ClusterRoleBinding", false)];
    served.add(&format!("{RBAC}/v1"), &kinds(&rbac));
    served.add("v1", &kinds(&[("Service", true), ("Secret", true), ("Pod", true)]));
    served.add("example.com/v1", &kinds(&[("Widget", true)]));
    let release = Release {
        namespace: "shop".into(),
        manifest: objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"),
        hooks: hooks.iter().map(|hook| Hook { manifest: hook.to_string(), ..Hook::default() }).collect(),
        ..Release::default()
    };
    let mut claims = Claims::default();
    claims.add(&release, true, &served).map(|()| claims)
}

fn is_ordinary(permission: &Permission) -> bool {
    permission.is_given_by(&ordinary_rules(), &Scope::namespace("shop"))
}

fn missing(needs: &Needs) -> Vec<String> {
    needs.missing(&is_ordinary).iter().map(ToString::to_string).collect()
}

fn way(needs: &Needs) -> Option<&'static str> {
    escalation(&needs.with_bindable(&needs.missing(&is_ordinary)), "team", &[].into())
}

fn object(api_version: &str, kind: &str, namespace: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "namespace": namespace}})
}

#[test]
fn ordinary_objects_and_unserved_kinds_need_nothing_more() {
    let own = [role("Role", "r", &[rule(&["get"], "", "pods")])];
    let objects = [object("v1", "Service", ""), object("gone/v1", "Gone", ""), own[0].clone()];
    for live in [&own[..], &[]] {
        let needs = needs(&objects, &[], live);
        assert!(missing(&needs).is_empty() && needs.unconfirmed(&is_ordinary).is_empty());
    }
}

#[test]
fn other_objects_are_granted_by_name_and_hooks_may_be_watched() {
    let needs = needs(&[object("v1", "Service", "other")], &[object("example.com/v1", "Widget", "")], &[]);
    let named = |verbs: &[&str], what: &str| verbs.iter().map(|verb| format!("{verb} {what}")).collect::<Vec<_>>();
    let expected = [
        named(&["create"], "services in other"),
        named(&["delete", "get", "patch"], "services a in other"),
        named(&["create"], "widgets.example.com in shop"),
        named(&["delete", "get", "list", "patch", "watch"], "widgets.example.com a in shop"),
    ];
    assert_eq!(missing(&needs), expected.concat());
}

#[test]
fn a_role_needs_the_rules_that_both_its_record_and_the_live_role_have() {
    let claimed = role("Role", "r", &[rule(&["get", "delete"], "", "endpoints")]);
    let needs = needs(&[claimed], &[], &[role("Role", "r", &[rule(&["get"], "", "endpoints")])]);
    assert_eq!(missing(&needs), ["get endpoints in shop"]);
    assert_eq!(needs.unconfirmed(&is_ordinary)[0].to_string(), "Role shop/r");
}

#[test]
fn a_wider_or_built_in_namesake_confirms_nothing() {
    let claimed = [role("ClusterRole", "r", &[rule(&["get"], "", "nodes")])];
    let mut built_in = claimed[0].clone();
    built_in["metadata"]["labels"] = json!({"kubernetes.io/bootstrapping": "rbac-defaults"});
    for live in [role("ClusterRole", "r", &[rule(&["*"], "*", "*")]), built_in] {
        assert!(missing(&needs(&[], &claimed, &[live])).is_empty());
    }
    let mut claimed = binding("ClusterRoleBinding", "view", "a");
    let live = [claimed.clone()];
    claimed["subjects"] = json!([]);
    assert!(missing(&needs(&[claimed], &[], &live)).is_empty());
}

#[test]
fn named_rights_and_rights_that_add_up_are_escalations_too() {
    let (cluster, system) = (&Scope::Cluster, &Scope::namespace("kube-system"));
    let one = |verb, resource, scope, name| Permission::new(verb, "", resource, scope).named(name);
    let (get, create) = (one("get", "secrets", cluster, "a"), Permission::new("create", "", "secrets", system));
    for (permissions, is_escalation) in [
        (vec![one("impersonate", "users", cluster, "system:kube-controller-manager")], true),
        (vec![one("get", "secrets", cluster, "ca.team.1")], true),
        (vec![one("patch", "configmaps", system, "aws-auth")], true),
        (vec![one("patch", "namespaces", cluster, "team")], true),
        (vec![one("patch", "namespaces", cluster, "shop")], false),
        (vec![one("patch", "namespaces", cluster, "restricted")], true),
        (vec![get.clone()], false),
        (vec![create.clone()], false),
        (vec![get, create], true),
    ] {
        assert_eq!(
            escalation(&permissions.iter().cloned().collect(), "team", &["restricted".into()].into()).is_some(),
            is_escalation,
            "{permissions:?}"
        );
    }
}

#[test]
fn each_risk_of_the_rbac_good_practices_is_an_escalation() {
    let admission = "admissionregistration.k8s.io";
    for (verb, group, resource, is_escalation) in [
        ("list", "", "secrets", true),
        ("create", "batch", "jobs", true),
        ("create", "", "persistentvolumes", true),
        ("list", "", "persistentvolumes", false),
        ("get", "", "nodes/proxy", true),
        ("escalate", RBAC, "clusterroles", true),
        ("bind", RBAC, "clusterroles", true),
        ("impersonate", "", "users", true),
        ("update", "certificates.k8s.io", "certificatesigningrequests/approval", true),
        ("create", "", "serviceaccounts/token", true),
        ("create", admission, "validatingwebhookconfigurations", true),
        ("delete", admission, "mutatingwebhookconfigurations", true),
        ("create", admission, "mutatingadmissionpolicies", true),
        ("patch", admission, "mutatingadmissionpolicybindings", true),
        ("update", admission, "validatingadmissionpolicies", true),
        ("create", admission, "validatingadmissionpolicybindings", true),
        ("list", admission, "validatingadmissionpolicies", false),
        ("patch", "", "namespaces", true),
        ("create", "", "namespaces", false),
    ] {
        let way = as_cluster_admin(&[super::rule(group, &[resource], &[verb])], &Scope::Cluster, true);
        assert_eq!(way.is_some(), is_escalation, "{verb} {resource}");
    }
}

#[test]
fn a_hook_alone_vouches_for_nothing_outside_the_releases_namespace() {
    let (outside, inside) = ([object("v1", "Secret", "payments")], [object("example.com/v1", "Widget", "")]);
    let someone_elses = [role("ClusterRole", "r", &[rule(&["get"], "", "nodes")])];
    let hooks = |objects: &[Value], hooks: &[Value]| {
        needs(objects, hooks, &someone_elses).outside_hooks(&is_ordinary).iter().map(ToString::to_string).collect()
    };
    let found: [Vec<String>; 4] =
        [hooks(&[], &outside), hooks(&[], &someone_elses), hooks(&outside, &outside), hooks(&[], &inside)];
    assert_eq!(found, [vec!["Secret payments/a"], vec!["ClusterRole r"], vec![], vec![]]);
    assert!(needs(&[], &outside, &[]).outside_hooks(&|_| true).is_empty(), "Tiller may deploy there already");
}

#[test]
fn a_failed_revision_stays_so_when_it_is_deleted_or_rolled_back() {
    let (mut deleted, mut rolled_back) = (Release::default(), Release::default());
    deleted.info.deleted.get_or_insert_default();
    rolled_back.info.description = b"Upgrade \"a\" failed: forbidden".to_vec();
    assert_eq!([&deleted, &rolled_back, &Release::default()].map(may_have_failed), [true, true, false]);
}

#[test]
fn a_binding_needs_bind_only_if_its_role_holds_more_than_tiller() {
    let bound = binding("RoleBinding", "r", "a");
    for (resource, expected) in [("pods", vec![]), ("events", vec![format!("bind clusterroles.{RBAC} r in shop")])] {
        let live = [bound.clone(), role("ClusterRole", "r", &[rule(&["get"], "", resource)])];
        assert_eq!(missing(&needs(&live[..1], &[], &live)), expected);
    }
}

#[test]
fn a_forged_binding_gains_nothing_and_a_real_one_is_an_escalation() {
    let admin = role("ClusterRole", "cluster-admin", &[rule(&["*"], "*", "*")]);
    let claimed = [binding("ClusterRoleBinding", "cluster-admin", "forger")];
    for other in [
        json!({}),
        binding("ClusterRoleBinding", "view", "forger"),
        binding("ClusterRoleBinding", "cluster-admin", "owner"),
    ] {
        let needs = needs(&claimed, &[], &[admin.clone(), other]);
        assert!(missing(&needs).is_empty() && needs.unconfirmed(&is_ordinary).len() == 1);
    }
    let needs = needs(&claimed, &[], &[admin, claimed[0].clone()]);
    assert_eq!(way(&needs), Some("may do anything"));
}

#[test]
fn knows_the_releases_that_amount_to_cluster_admin() {
    let reading = |resource: &str| role("ClusterRole", "r", &[rule(&["list"], "", resource)]);
    let mut aggregated = role("ClusterRole", "r", &[]);
    aggregated["aggregationRule"] = json!({"clusterRoleSelectors": [{}]});
    for (object, is_escalation) in [
        (reading("secrets"), true),
        (reading("nodes"), false),
        (aggregated, true),
        (object("v1", "Pod", "kube-system"), true),
        (object("v1", "Secret", "kube-system"), true),
        (object("v1", "Service", "kube-system"), false),
        (object("v1", "Service", "tillerguard-system"), true),
        (object("v1", "Secret", "other"), false),
    ] {
        let objects = [object];
        let needs = needs(&objects, &[], &objects);
        assert_eq!(way(&needs).is_some(), is_escalation, "{}", objects[0]);
    }
}

#[test]
fn a_rule_that_multiplies_to_billions_is_cut_short_and_confirms_nothing() {
    let words: Vec<String> = (0..1000).map(|index| format!("w{index}")).collect();
    for (verbs, unconfirmed) in [(&words[..], 1), (&[], 0)] {
        let rule = json!({"verbs": verbs, "apiGroups": words, "resources": words, "resourceNames": words});
        assert_eq!(needs(&[role("Role", "r", &[rule])], &[], &[]).unconfirmed(&is_ordinary).len(), unconfirmed);
    }
}

#[test]
fn only_its_kind_makes_a_role_cluster_wide() {
    let given = |kind: &str, namespace: &Value| {
        let object = json!({"metadata": {"namespace": namespace}, "rules": [rule(&["*"], "*", "*")]});
        let object = RbacObject::parse(kind, &object).unwrap();
        [Scope::Cluster, Scope::namespace("shop"), Scope::namespace("")]
            .map(|scope| object.gives(&Permission::new("get", "", "pods", &scope)))
    };
    for nowhere in [json!(null), json!("")] {
        assert_eq!(given("ClusterRole", &nowhere), [true; 3]);
        for kind in ["Role", "RoleBinding", "ClusterRoleBinding"] {
            assert_eq!(given(kind, &nowhere), [false; 3], "{kind}");
        }
    }
    assert_eq!(given("Role", &json!("shop")), [false, true, false]);
    assert!(RbacObject::parse("Namespace", &json!({"rules": [rule(&["*"], "*", "*")]})).is_err());
}

#[test]
fn a_role_or_binding_that_does_not_fit_its_type_leaves_the_needs_unknown() {
    let (role, binding) = (role("Role", "r", &[rule(&["get"], "", "pods")]), binding("RoleBinding", "r", "a"));
    for (valid, field, misfit) in [
        (&role, "/rules", json!("all")),
        (&role, "/rules/0", json!({"verbs": ["get"], "resourceNames": "one"})),
        (&role, "/rules/0/apiGroups/0", json!(1)),
        (&binding, "/subjects", json!({})),
        (&binding, "/roleRef/name", json!([])),
    ] {
        let mut object = valid.clone();
        *object.pointer_mut(field).unwrap() = misfit;
        assert!(claims(&[object], &[]).err().unwrap().to_string().ends_with("is malformed"), "{field}");
    }
}

#[test]
fn a_role_is_read_as_leniently_as_the_api_server_reads_it() {
    let live = role("Role", "r", &[rule(&["get"], "", "endpoints")]);
    let mut claimed = live.clone();
    claimed["rules"][0]["apiGroups"] = json!([null]);
    claimed["rules"][0]["resourceNames"] = json!(null);
    claimed["metadata"]["labels"] = json!({"blank": null});
    assert_eq!(missing(&needs(&[claimed], &[], &[live])), ["get endpoints in shop"]);
}

#[test]
fn roles_and_bindings_that_multiply_past_the_limit_leave_the_needs_unknown() {
    let named = |count: usize| {
        let mut rule = rule(&["get"], "", "pods");
        rule["resourceNames"] = (0..count).map(|index| index.to_string()).collect();
        [rule]
    };
    let roles =
        |count: usize, rules: &[Value]| (0..count).map(|index| role("Role", &format!("r{index}"), rules)).collect();
    let bound = |count: usize, rules: &[Value]| {
        let binding = |index| {
            let mut binding = binding("RoleBinding", "r", "a");
            binding["metadata"]["name"] = json!(format!("b{index}"));
            binding
        };
        (0..count).map(binding).chain([role("ClusterRole", "r", rules)]).collect()
    };
    let words: Vec<String> = (0..30).map(|index| format!("w{index}")).collect();
    let cases: [(Vec<Value>, bool); 6] = [
        (roles(500, &named(100)), true),
        (roles(20, &[json!({"verbs": words, "apiGroups": words, "resources": words})]), false),
        (roles(1, &[json!({"verbs": words, "apiGroups": words, "resources": ["a".repeat(100_000)]})]), false),
        (bound(3000, &named(200)), true),
        (bound(3000, &named(10_000)), false),
        ((0..3000).map(|user| binding("RoleBinding", "r", &user.to_string())).collect(), false),
    ];
    for (index, (objects, is_read)) in cases.into_iter().enumerate() {
        let refusal = claims(&objects, &[]).err().map(|error| error.to_string());
        assert_eq!(refusal.is_none(), is_read, "case {index}");
        assert!(refusal.is_none_or(|refusal| refusal.contains("past the limit")));
    }
}

fn any_rule() -> impl Strategy<Value = Value> {
    let some = |words: &'static [&str], least: usize| subsequence(words, least..=words.len());
    let verbs = || some(&["get", "list", "*"], 1);
    prop_oneof![
        4 => (verbs(), some(&["", "apps"], 1), some(&["pods", "pods/log", "*/scale"], 1), some(&["a", "b"], 0)).prop_map(
            |(verbs, groups, resources, names)| json!({"verbs": verbs, "apiGroups": groups, "resources": resources, "resourceNames": names})
        ),
        1 => (verbs(), select(vec!["/metrics", "/logs/*", "*"])).prop_map(|(verbs, url)| json!({"verbs": verbs, "nonResourceURLs": [url]})),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn rules_come_back_from_their_permissions_with_none_more_or_less(rules in prop::collection::vec(any_rule(), 0..5)) {
        let all = |rules: &[PolicyRule]| Permission::all_in(rules, &Scope::Cluster).collect::<std::collections::BTreeSet<_>>();
        let rules: Vec<PolicyRule> = serde_json::from_value(rules.into()).unwrap();
        let rebuilt = rules_for(&all(&rules));
        prop_assert_eq!(all(&rebuilt), all(&rules));
        prop_assert!(all(&rules).iter().all(|permission| permission.matches(&rebuilt)));
    }
}
