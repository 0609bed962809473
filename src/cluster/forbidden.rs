//! One line in place of the API server's many refusals.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::some_of;

/// The lines, with those that tell of a missing right joined into the first.
pub fn joined(lines: &[String]) -> Vec<String> {
    let (mut user, mut others) = ("", Vec::new());
    let (mut resources, mut namespaces) = (BTreeMap::<&str, BTreeSet<&str>>::new(), BTreeSet::new());
    for line in lines {
        match MissingRight::read(line) {
            Some(refusal) => {
                user = refusal.user;
                resources.entry(refusal.verb).or_default().insert(refusal.resource);
                namespaces.insert(refusal.namespace);
            }
            None if others.contains(line) => {}
            None => others.push(line.clone()),
        }
    }
    let rights = resources.into_iter().map(|(verb, all)| format!("{verb} {}", Vec::from_iter(all).join(", ")));
    let rights = rights.collect::<Vec<_>>().join("; or ");
    let places = namespaces.iter().map(|name| name.map_or("cluster-wide".into(), |name| format!("in {name}")));
    let line = format!("forbidden: {user} may not {rights} ({}). Ask a cluster administrator", some_of(places));
    (!namespaces.is_empty()).then_some(line).into_iter().chain(others).collect()
}

struct MissingRight<'a> {
    user: &'a str,
    verb: &'a str,
    resource: &'a str,
    namespace: Option<&'a str>,
}

impl<'a> MissingRight<'a> {
    /// Reads the words that every API server since 1.12 uses. A line in other words is shown as it is.
    fn read(line: &'a str) -> Option<Self> {
        let (user, rest) = line.split_once(" is forbidden: User \"")?.1.split_once("\" cannot ")?;
        let (verb, rest) = rest.split_once(" resource \"")?;
        let (resource, rest) = rest.split_once('"')?;
        let namespace = rest.split_once("in the namespace \"").and_then(|(_, rest)| rest.split('"').next());
        Some(Self { user, verb, resource, namespace })
    }
}
