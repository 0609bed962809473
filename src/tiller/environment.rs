//! A container's environment as far as its spec shows it, and the kubelet's `$(NAME)` expansion.

use std::collections::BTreeMap;

use crate::json::{Node, items, text};

/// Stands for text that only the node will see. No real argument or variable can hold a NUL.
const HIDDEN: &str = "\0";

pub fn is_hidden(text: &str) -> bool {
    text.contains(HIDDEN)
}

pub struct Environment {
    variables: BTreeMap<String, String>,
    /// What the prefixes of `envFrom` share. Any name that starts with it may be set.
    imported_prefix: Option<String>,
    /// How many more bytes `$(NAME)` may add.
    budget: usize,
}

impl Environment {
    pub fn of(container: &Node<'_>, budget: usize) -> Self {
        let imported_prefix = items(&container["envFrom"])
            .iter()
            .map(|source| text(&source["prefix"]).to_owned())
            .reduce(|a, b| a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect());
        let mut environment = Self { variables: BTreeMap::new(), imported_prefix, budget };
        for variable in items(&container["env"]) {
            let literal = variable["value"].scalar();
            let value = if literal.is_empty() && !variable["valueFrom"].is_null() {
                HIDDEN.to_owned()
            } else {
                environment.expand(&literal)
            };
            environment.set(text(&variable["name"]), value);
        }
        environment
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.variables.insert(name.to_owned(), value);
    }

    /// The value as Go's `os.Getenv` returns it: empty when unset.
    pub fn get(&self, name: &str) -> &str {
        self.lookup(name).unwrap_or_default()
    }

    /// `$$` is a dollar sign, and a name that is not set stays as written.
    pub fn expand(&mut self, input: &str) -> String {
        let mut output = String::with_capacity(input.len());
        let mut rest = input;
        let mut may_close = true;
        while let Some((before, after)) = rest.split_once('$') {
            output.push_str(before);
            if may_close && let Some(reference) = after.strip_prefix('(') {
                if let Some((name, tail)) = reference.split_once(')') {
                    self.substitute(name, &mut output);
                    rest = tail;
                    continue;
                }
                may_close = false;
            }
            output.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
        output + rest
    }

    fn substitute(&mut self, name: &str, output: &mut String) {
        match self.lookup(name) {
            None => output.extend(["$(", name, ")"]),
            Some(value) if value.len() > self.budget => output.push_str(HIDDEN),
            Some(value) => {
                output.push_str(value);
                self.budget -= value.len();
            }
        }
    }

    fn lookup(&self, name: &str) -> Option<&str> {
        let is_imported = || self.imported_prefix.as_ref().is_some_and(|prefix| name.starts_with(prefix));
        // The kubelet adds variables of this form for the Services around the pod.
        let is_service_link = || name.contains("_SERVICE_") || name.contains("_PORT");
        self.variables.get(name).map(String::as_str).or_else(|| (is_imported() || is_service_link()).then_some(HIDDEN))
    }
}
