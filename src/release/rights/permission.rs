//! The smallest part of an RBAC rule, and the ways from rules to these and back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::scope::Scope;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub scope: Scope,
    /// `None` when `resource` is a URL, such as `/metrics`.
    pub group: Option<String>,
    pub resource: String,
    /// `None` for every object.
    pub name: Option<String>,
    pub verb: String,
}

impl Permission {
    pub fn new(verb: &str, group: &str, resource: &str, scope: &Scope) -> Self {
        let [verb, group, resource] = [verb, group, resource].map(str::to_owned);
        Self { scope: scope.clone(), group: Some(group), resource, name: None, verb }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Each permission that `rules` give in `scope`. The iterator is lazy, since a rule's lists multiply.
    pub fn all_in<'a>(rules: &'a [PolicyRule], scope: &'a Scope) -> impl Iterator<Item = Self> + 'a {
        // A rule with no verb would yield nothing, however long its other lists took.
        rules.iter().filter(|rule| !rule.verbs.is_empty()).flat_map(move |rule| {
            let names = move || {
                let all = words(&rule.resource_names).is_empty().then_some(None);
                words(&rule.resource_names).iter().map(Some).chain(all)
            };
            let resources = words(&rule.api_groups).iter().flat_map(move |group| {
                let resources = words(&rule.resources).iter();
                resources.flat_map(move |resource| names().map(move |name| (Some(group), resource, name)))
            });
            let urls = words(&rule.non_resource_urls).iter().map(|url| (None, url, None));
            resources.chain(urls).flat_map(move |(group, resource, name)| {
                rule.verbs.iter().map(move |verb| Self {
                    scope: scope.clone(),
                    group: group.cloned(),
                    resource: resource.clone(),
                    name: name.cloned(),
                    verb: verb.clone(),
                })
            })
        })
    }

    pub fn is_given_by(&self, rules: &[PolicyRule], bound_in: &Scope) -> bool {
        bound_in.covers(&self.scope) && self.matches(rules)
    }

    /// Whether one of `rules` allows this verb on this resource, leaving the scope aside.
    pub(super) fn matches(&self, rules: &[PolicyRule]) -> bool {
        rules.iter().any(|rule| self.matches_rule(rule))
    }

    fn matches_rule(&self, rule: &PolicyRule) -> bool {
        let has = |words: &[String], wanted: &str| words.iter().any(|word| word == "*" || word == wanted);
        let Some(group) = &self.group else {
            let covers = |url: &String| {
                *url == self.resource || (url.ends_with('*') && self.resource.starts_with(url.trim_end_matches('*')))
            };
            return has(&rule.verbs, &self.verb) && words(&rule.non_resource_urls).iter().any(covers);
        };
        let (resources, names) = (words(&rule.resources), words(&rule.resource_names));
        let of_any = |(_, part): (&str, &str)| resources.iter().any(|word| word.strip_prefix("*/") == Some(part));
        has(&rule.verbs, &self.verb)
            && has(words(&rule.api_groups), group)
            && (has(resources, &self.resource) || self.resource.split_once('/').is_some_and(of_any))
            && (names.is_empty() || self.name.as_ref().is_some_and(|name| names.contains(name)))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.verb, self.resource)?;
        self.group.iter().filter(|group| !group.is_empty()).try_for_each(|group| write!(formatter, ".{group}"))?;
        self.name.iter().try_for_each(|name| write!(formatter, " {name}"))?;
        write!(formatter, " {}", self.scope)
    }
}

/// Few rules that give exactly these permissions, whatever their scopes.
pub fn rules_for<'a>(permissions: impl IntoIterator<Item = &'a Permission>) -> Vec<PolicyRule> {
    type Words<'a> = BTreeSet<&'a str>;
    let mut verbs: BTreeMap<_, Words<'_>> = BTreeMap::new();
    for Permission { group, resource, name, verb, .. } in permissions {
        verbs.entry((group, resource.as_str(), name.as_deref())).or_default().insert(verb);
    }
    let mut names: BTreeMap<_, Words<'_>> = BTreeMap::new();
    for ((group, resource, name), verbs) in verbs {
        names.entry((group, resource, verbs, name.is_some())).or_default().extend(name);
    }
    let mut resources: BTreeMap<_, Words<'_>> = BTreeMap::new();
    for ((group, resource, verbs, _), names) in names {
        resources.entry((group, names, verbs)).or_default().insert(resource);
    }
    let owned = |words: Words<'_>| words.into_iter().map(str::to_owned).collect::<Vec<_>>();
    let mut rules = Vec::new();
    for ((group, names, verbs), resources) in resources {
        let mut rule = PolicyRule { verbs: owned(verbs), ..PolicyRule::default() };
        if let Some(group) = group {
            rule.api_groups = Some(vec![group.clone()]);
            rule.resources = Some(owned(resources));
            rule.resource_names = (!names.is_empty()).then(|| owned(names));
        } else {
            rule.non_resource_urls = Some(owned(resources));
        }
        rules.push(rule);
    }
    rules
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let owned = |words: &[&str]| words.iter().copied().map(str::to_owned).collect();
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

/// `get, patch deployments of apps named shop`.
pub fn describe_rule(rule: &PolicyRule) -> String {
    let mut line = format!("{} ", rule.verbs.join(", "));
    for (lead, list) in [
        ("", &rule.resources),
        ("", &rule.non_resource_urls),
        (" of ", &rule.api_groups),
        (" named ", &rule.resource_names),
    ] {
        let list = words(list).join(", ");
        if !list.is_empty() {
            line.extend([lead, &list]);
        }
    }
    line
}

/// One of a rule's lists. To RBAC, a missing list and an empty one are the same.
#[expect(clippy::ref_option, reason = "it takes the fields of a rule as they are")]
pub(super) fn words(list: &Option<Vec<String>>) -> &[String] {
    list.as_deref().unwrap_or_default()
}
