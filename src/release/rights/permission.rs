//! The smallest part of an RBAC rule, and the ways from rules to these and back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Value, json};

use crate::json::{items, text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    /// Empty for the whole cluster.
    pub namespace: String,
    /// `None` when `resource` is a URL, such as `/metrics`.
    pub group: Option<String>,
    pub resource: String,
    /// `None` for every object.
    pub name: Option<String>,
    pub verb: String,
}

impl Permission {
    pub fn new(verb: &str, group: &str, resource: &str, namespace: &str) -> Self {
        let [verb, group, resource, namespace] = [verb, group, resource, namespace].map(str::to_owned);
        Self { namespace, group: Some(group), resource, name: None, verb }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Lazily, since a rule's lists multiply.
    pub fn all_in<'a>(rules: &'a [Value], namespace: &'a str) -> impl Iterator<Item = Self> + 'a {
        rules.iter().flat_map(move |rule| {
            let words = move |field: &str| items(&rule[field]).iter().map(text);
            let names = move || {
                let all = items(&rule["resourceNames"]).is_empty().then_some(None);
                words("resourceNames").map(Some).chain(all)
            };
            let resources = words("apiGroups").flat_map(move |group| {
                words("resources").flat_map(move |resource| names().map(move |name| (Some(group), resource, name)))
            });
            let urls = words("nonResourceURLs").map(|url| (None, url, None));
            // With no verb nothing would be yielded, however long the rest took.
            let targets = resources.chain(urls).take_while(move |_| words("verbs").next().is_some());
            targets.flat_map(move |(group, resource, name)| {
                words("verbs").map(move |verb| Self {
                    namespace: namespace.to_owned(),
                    group: group.map(str::to_owned),
                    resource: resource.to_owned(),
                    name: name.map(str::to_owned),
                    verb: verb.to_owned(),
                })
            })
        })
    }

    /// Whether `rules` give it when they are bound in `namespace`, or with an empty one in the whole cluster.
    pub fn is_in(&self, rules: &[Value], namespace: &str) -> bool {
        ["", self.namespace.as_str()].contains(&namespace) && rules.iter().any(|rule| self.is_in_rule(rule))
    }

    fn is_in_rule(&self, rule: &Value) -> bool {
        let words = |field: &str| items(&rule[field]).iter().map(text);
        let has = |field: &str, wanted: &str| words(field).any(|word| word == "*" || word == wanted);
        let Some(group) = &self.group else {
            let covers = |url: &str| {
                url == self.resource || (url.ends_with('*') && self.resource.starts_with(url.trim_end_matches('*')))
            };
            return has("verbs", &self.verb) && words("nonResourceURLs").any(covers);
        };
        let of_any = |(_, part): (&str, &str)| words("resources").any(|word| word.strip_prefix("*/") == Some(part));
        has("verbs", &self.verb)
            && has("apiGroups", group)
            && (has("resources", &self.resource) || self.resource.split_once('/').is_some_and(of_any))
            && (words("resourceNames").next().is_none()
                || words("resourceNames").any(|name| self.name.as_deref() == Some(name)))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.verb, self.resource)?;
        self.group.iter().filter(|group| !group.is_empty()).try_for_each(|group| write!(formatter, ".{group}"))?;
        self.name.iter().try_for_each(|name| write!(formatter, " {name}"))?;
        match self.namespace.as_str() {
            "" => formatter.write_str(" cluster-wide"),
            namespace => write!(formatter, " in {namespace}"),
        }
    }
}

/// Few rules that give exactly these permissions, whatever their namespaces.
pub fn rules_for<'a>(permissions: impl IntoIterator<Item = &'a Permission>) -> Vec<Value> {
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
    let rule = |((group, names, verbs), resources): ((&Option<String>, Words<'_>, Words<'_>), Words<'_>)| match group {
        None => json!({"nonResourceURLs": resources, "verbs": verbs}),
        Some(group) if names.is_empty() => json!({"apiGroups": [group], "resources": resources, "verbs": verbs}),
        Some(group) => json!({"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": verbs}),
    };
    resources.into_iter().map(rule).collect()
}
