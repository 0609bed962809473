//! Our tree and our patches, held to `serde_json` and `json-patch`.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::lean::{self, FieldMask};
use super::{Edits, Node, Place, field_mut, list_mut};
use crate::testing::seeded;

/// With those that a JSON Pointer must escape.
const KEYS: [&str; 6] = ["a", "b", "a/b", "~1", "-", "é\""];

/// Text, since a `Value` can't repeat a key or escape a letter.
fn any_text() -> impl Strategy<Value = String> {
    let scalars =
        ["null", "true", "-1", "44134", "18446744073709551615", "1.5e3", r#""""#, r#""\u0061\n\ud83d\ude00""#];
    select(scalars.to_vec()).prop_map(String::from).prop_recursive(4, 24, 4, |inner| {
        let key = prop_oneof![4 => select(KEYS.to_vec()).prop_map(|key| json!(key).to_string()), 1 => Just(r#""\u0061""#.into())];
        let entry = (key, inner.clone()).prop_map(|(key, value)| format!("{key} : {value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::vec(entry, 0..5).prop_map(|entries| format!("{{{}}}", entries.join(",\n"))),
        ]
    })
}

fn any_path() -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(select(KEYS.to_vec()), 1..4)
}

fn without_other_keys(value: &Value, wanted: &str) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| without_other_keys(item, wanted)).collect(),
        Value::Object(fields) => fields.clone().into_iter().filter(|(key, _)| key == wanted).collect(),
        scalar => scalar.clone(),
    }
}

fn patched(document: &Value, edit: impl FnOnce(&Place<'_>, &mut Edits)) -> Value {
    let (mut edits, mut patched) = (Edits::default(), document.clone());
    edit(&Place::root(&document.into()), &mut edits);
    json_patch::patch(&mut patched, &edits.into_patch()).unwrap();
    patched
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_node_reads_as_a_value_does(text in any_text(), path in any_path(), index in 0_usize..3) {
        let value: Value = serde_json::from_str(&text).unwrap();
        let node = lean::parse_json(&text, &FieldMask::All, usize::MAX).unwrap();
        prop_assert_eq!([&Value::from(&node), &Value::from(&Node::from(&value))], [&value; 2]);
        let (node_part, value_part) = path.iter().fold((&node, &value), |(node, value), key| (&node[*key], &value[key]));
        prop_assert_eq!([&Value::from(node_part), &Value::from(&node[index])], [value_part, &value[index]]);

        let pruned = lean::parse_json(&text, &FieldMask::Only(&[("a", &FieldMask::All)]), usize::MAX).unwrap();
        prop_assert_eq!(Value::from(&pruned), without_other_keys(&value, "a"));
        let found = lean::find(&text, "/a/b").map(|part| serde_json::from_str::<Value>(part).unwrap());
        prop_assert_eq!(&found.unwrap_or_default(), &value["a"]["b"]);
    }

    #[test]
    fn a_damaged_text_is_refused_as_serde_json_refuses_it(text in any_text(), at in any::<Index>()) {
        let mut text: Vec<char> = text.chars().collect();
        text.remove(at.index(text.len()));
        let text = String::from_iter(text);
        let ours = lean::parse_json(&text, &FieldMask::All, usize::MAX).ok().map(|node| Value::from(&node));
        prop_assert_eq!(ours, serde_json::from_str::<Value>(&text).ok());
    }

    #[test]
    fn a_patch_does_what_the_same_edit_does_to_a_value(text in any_text(), path in any_path(), at in any::<Index>()) {
        let key = path[0];
        let document = json!({key: serde_json::from_str::<Value>(&text).unwrap()});
        let edited = |edit: &dyn Fn(&mut Value)| {
            let mut edited = document.clone();
            edit(&mut edited);
            edited
        };
        prop_assert_eq!(
            patched(&document, |root, edits| edits.set(root, &path, json!(7))),
            edited(&|value| *field_mut(value, &path) = json!(7))
        );
        prop_assert_eq!(
            patched(&document, |root, edits| edits.append(root.field(key), json!(7))),
            edited(&|value| list_mut(value, &[key]).push(json!(7)))
        );
        let length = super::items(&document[key]).len();
        let (index, new) = (at.index(length + 1), || [json!(7), json!(8)].into_iter());
        prop_assert_eq!(
            patched(&document, |root, edits| edits.insert(root.field(key), index, new())),
            edited(&|value| drop(list_mut(value, &[key]).splice(index..index, new())))
        );
        if index < length {
            prop_assert_eq!(
                patched(&document, |root, edits| edits.replace(root.field(key).item(index), json!(7))),
                edited(&|value| value[key][index] = json!(7))
            );
            prop_assert_eq!(
                patched(&document, |root, edits| edits.remove(root.field(key).item(index))),
                edited(&|value| drop(list_mut(value, &[key]).remove(index)))
            );
        }
    }
}
