//! The fields in which two forms of an object differ.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::json::items;
use crate::release::manifest::kind_of;
use crate::release::quantity::quantity;

/// What the server writes by itself.
const BOOKKEEPING: &[&str] = &[
    "status",
    "metadata.generation",
    "metadata.resourceVersion",
    "metadata.annotations.deprecated.daemonset.template.generation",
];
/// The fields by which Kubernetes tells the items of a list apart.
const MERGE_KEYS: &[&str] = &["name", "mountPath", "containerPort", "port"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldPath(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Key(String),
    /// The item of a list that has this value under this key.
    Item(&'static str, Value),
    Index(usize),
}

/// Returns the fields that differ, going as deep as both sides go.
pub fn changed(before: &Value, after: &Value) -> Vec<FieldPath> {
    let mut fields = Vec::new();
    compare(before, after, &FieldPath::default(), &mut fields);
    fields
}

/// The fields that were sent with a value, and that the server's answer lacks.
pub fn dropped(sent: &Value, answer: &Value) -> Vec<String> {
    let is_dropped = |field: &&FieldPath| !is_empty(field.of(sent)) && field.of(answer).is_null();
    let fields = changed(sent, answer);
    let names = fields.iter().filter(is_dropped).map(FieldPath::to_string);
    names.filter(|name| !["stringData", "metadata.namespace"].contains(&name.as_str())).collect()
}

/// Whether the live value of a field that an upgrade changes is someone else's work, and not the old manifest's.
pub fn is_live_change(field: &FieldPath, live: &Value, old_manifest: &Value, new_manifest: &Value) -> bool {
    if field.of(old_manifest).is_null() && is_known_to_be_no_default(field, live) {
        return true;
    }
    let (mut old, mut new) = (old_manifest, new_manifest);
    for segment in &field.0 {
        let Some(inner) = segment.of(old) else {
            // It may be a default. One of those changes only when the chart changes something around it.
            return old == new;
        };
        (old, new) = (inner, segment.of(new).unwrap_or(&Value::Null));
    }
    if old.is_null() { new.is_null() } else { !is_as_written(old, field.of(live)) }
}

/// The server does not publish its defaults, so this knows only the fields that are most often set by hand.
fn is_known_to_be_no_default(field: &FieldPath, live: &Value) -> bool {
    let value = field.of(live);
    if !["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController"].contains(&kind_of(live)) {
        return false;
    }
    if field.is_under(&["spec", "replicas"]) {
        return value.as_u64().is_some_and(|replicas| replicas != 1);
    }
    let has_no_default = field.has_key("resources")
        || field.has_key("nodeSelector")
        || (field.has_key("env") && field.last_key() == "value");
    field.is_under(&["spec", "template", "spec"]) && has_no_default && !is_empty(value)
}

impl FieldPath {
    /// Null if the object lacks it.
    pub fn of<'a>(&self, object: &'a Value) -> &'a Value {
        self.0.iter().try_fold(object, |value, segment| segment.of(value)).unwrap_or(&Value::Null)
    }

    pub fn is_under(&self, keys: &[&str]) -> bool {
        let is_key = |(segment, key): (&Segment, &&str)| matches!(segment, Segment::Key(own) if own == key);
        self.0.len() >= keys.len() && self.0.iter().zip(keys).all(is_key)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.0.iter().any(|segment| matches!(segment, Segment::Key(own) if own == key))
    }

    /// Empty for an item of a list.
    pub fn last_key(&self) -> &str {
        if let Some(Segment::Key(key)) = self.0.last() { key } else { "" }
    }

    fn with(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }
}

/// `spec.template.spec.containers[app].image`.
impl fmt::Display for FieldPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Key(key) => write!(formatter, "{}{key}", if position == 0 { "" } else { "." })?,
                Segment::Item(_, Value::String(name)) => write!(formatter, "[{name}]")?,
                Segment::Item(key, value) => write!(formatter, "[{key}={value}]")?,
                Segment::Index(index) => write!(formatter, "[{index}]")?,
            }
        }
        Ok(())
    }
}

impl Segment {
    fn of<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Key(key) => value.get(key),
            Self::Item(key, wanted) => items(value).iter().find(|item| item[key] == *wanted),
            Self::Index(index) => value.get(index),
        }
    }
}

fn compare(before: &Value, after: &Value, field: &FieldPath, fields: &mut Vec<FieldPath>) {
    if before == after || BOOKKEEPING.contains(&field.to_string().as_str()) {
        return;
    }
    let parts = parts(before, after, field);
    let count = fields.len();
    for segment in &parts {
        let [before, after] = [before, after].map(|value| segment.of(value).unwrap_or(&Value::Null));
        compare(before, after, &field.with(segment.clone()), fields);
    }
    let is_reordered = before.is_array() && fields.len() == count;
    if parts.is_empty() || is_reordered {
        fields.push(field.clone());
    }
}

/// Empty if the two can only be compared whole.
fn parts(before: &Value, after: &Value, field: &FieldPath) -> Vec<Segment> {
    // The server leaves out a map that has no keys.
    let is_map = ["data", "binaryData", "labels", "annotations"].contains(&field.last_key());
    match (before, after) {
        (Value::Array(old), Value::Array(new)) => {
            let is_unique = |list: &[Value], key: &str| {
                let values = list.iter().filter_map(|item| item.get(key)).map(Value::to_string);
                values.collect::<BTreeSet<_>>().len() == list.len()
            };
            match MERGE_KEYS.iter().find(|key| is_unique(old, key) && is_unique(new, key)) {
                Some(key) => {
                    let added = new.iter().filter(|item| !old.iter().any(|other| other[key] == item[key]));
                    old.iter().chain(added).map(|item| Segment::Item(key, item[key].clone())).collect()
                }
                None if old.len() == new.len() => (0..old.len()).map(Segment::Index).collect(),
                None => Vec::new(),
            }
        }
        _ if is_map || (before.is_object() && after.is_object()) => {
            let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(serde_json::Map::keys);
            keys.collect::<BTreeSet<_>>().into_iter().cloned().map(Segment::Key).collect()
        }
        _ => Vec::new(),
    }
}

/// The server adds defaults, leaves out what is empty, and spells quantities in its own way.
pub fn is_as_written(written: &Value, live: &Value) -> bool {
    match (written, live) {
        (Value::Null, _) => true,
        (_, Value::Null) => is_empty(written),
        (Value::Object(fields), _) => fields.iter().all(|(key, field)| is_as_written(field, &live[key])),
        (Value::Array(written), Value::Array(live)) => {
            written.len() == live.len() && written.iter().zip(live).all(|(written, live)| is_as_written(written, live))
        }
        _ => {
            written == live
                || quantity(written).zip(quantity(live)).is_some_and(|(one, other)| (one - other).abs() < 1e-6)
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Array(list) => list.is_empty(),
        _ => value.is_null() || *value == "" || *value == false || *value == 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn names_items_by_their_keys_and_passes_over_what_the_server_writes() {
        let before =
            json!({"status": 1, "data": {"a": 1}, "env": [{"name": "A"}, {"name": "B", "value": 1}], "args": [1]});
        let after = json!({"status": 2, "env": [{"name": "B", "value": 2}], "args": [1, 2]});
        let names: Vec<String> = changed(&before, &after).iter().map(FieldPath::to_string).collect();
        assert_eq!(names, ["args", "data.a", "env[A]", "env[B].value"]);
    }

    #[test]
    fn tells_a_live_change_from_a_change_of_the_chart() {
        for (old, new, live, result, expected) in [
            (json!({"a": 1}), json!({"a": 1}), json!({"a": 6}), json!({"a": 1}), true),
            (json!({"a": 1}), json!({"a": 2}), json!({"a": 6}), json!({"a": 2}), true),
            (json!({"a": 1}), json!({"a": 2}), json!({"a": 1}), json!({"a": 2}), false),
            (json!({"a": ""}), json!({"a": ""}), json!({"a": "filled"}), json!({}), true),
            (json!({"a": null, "b": 1}), json!({"a": null}), json!({"a": "filled"}), json!({}), true),
            (json!({"a": 0.5}), json!({"a": 1}), json!({"a": "500m"}), json!({"a": "1"}), false),
            (json!({"a": "1024Mi"}), json!({"a": 1}), json!({"a": "1Gi"}), json!({"a": "1"}), false),
            (json!({}), json!({"a": 1}), json!({"a": "default"}), json!({"a": 1}), false),
            (json!({"a": [{"b": 1}]}), json!({}), json!({"a": [{"b": 1, "c": "default"}]}), json!({}), false),
            (json!({"a": [1]}), json!({"a": [1]}), json!({"a": [1, 2]}), json!({"a": [1]}), true),
        ] {
            assert_eq!(is_live_change(&changed(&live, &result)[0], &live, &old, &new), expected, "{old} {new} {live}");
        }
    }

    #[test]
    fn a_value_that_neither_the_old_manifest_nor_a_default_explains_is_a_live_change() {
        let pod = |container: Value| json!({"template": {"spec": {"containers": [container]}}});
        let cpu = |cpu| pod(json!({"resources": {"limits": {"cpu": cpu}}}));
        let variable = |value| pod(json!({"env": [{"name": "A", "value": value}]}));
        let pull = |policy| pod(json!({"imagePullPolicy": policy}));
        for (kind, live, new, expected) in [
            ("Deployment", json!({"replicas": 6}), json!({"replicas": 1}), true),
            ("StatefulSet", json!({"replicas": 0}), json!({"replicas": 1}), true),
            ("Deployment", json!({"replicas": 1}), json!({"replicas": 3}), false),
            ("Custom", json!({"replicas": 3}), json!({"replicas": 1}), false),
            ("Deployment", cpu("2"), cpu("1"), true),
            ("Deployment", pod(json!({"resources": {}})), cpu("1"), false),
            ("DaemonSet", variable("a"), variable("b"), true),
            ("Deployment", pull("Always"), pull("Never"), false),
        ] {
            let [old, live, new] = [json!({}), live, new].map(|spec| json!({"kind": kind, "spec": spec}));
            assert_eq!(is_live_change(&changed(&live, &new)[0], &live, &old, &new), expected, "{live} {new}");
        }
    }

    fn any_value() -> impl Strategy<Value = Value> {
        (0..3).prop_map(Value::from).prop_recursive(4, 24, 3, |inner| {
            let key = prop::sample::select(vec!["name", "labels", "a"]);
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn finds_a_field_exactly_when_two_values_differ(before in any_value(), after in any_value()) {
            let fields = changed(&before, &after);
            prop_assert_eq!(fields.is_empty(), before == after);
            prop_assert!(fields.iter().all(|field| field.of(&before) != field.of(&after)));
        }
    }
}
