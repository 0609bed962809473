//! Label and field selectors, as every Kubernetes API reads them.

use crate::server::Refusal;

/// A label or field selector, all of whose requirements must hold.
pub struct Selector(Vec<Requirement>);

struct Requirement {
    key: String,
    test: Test,
    is_negated: bool,
}

enum Test {
    Exists,
    In(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn of_labels(text: &str) -> Result<Self, Refusal> {
        let mut is_in_set = false;
        let terms = text.split(|character| {
            is_in_set = character == '(' || (is_in_set && character != ')');
            character == ',' && !is_in_set
        });
        let read = |term: &str| {
            label_requirement(term.trim()).ok_or_else(|| {
                Refusal::bad_request(format!("{term:?} is no label selector: write a=b, a!=b, a, !a or a in (b,c)"))
            })
        };
        terms.filter(|_| !text.trim().is_empty()).map(read).collect::<Result<_, _>>().map(Self)
    }

    /// No name holds a character that would need an escape.
    pub fn of_fields(text: &str) -> Result<Self, Refusal> {
        let read = |term: &str| {
            let known = equality(term).filter(|found| ["metadata.name", "metadata.namespace"].contains(&&*found.key));
            known.ok_or_else(|| {
                Refusal::bad_request(format!(
                    "{term:?}: the fields to select by are metadata.name and metadata.namespace"
                ))
            })
        };
        text.split(',').filter(|term| !term.is_empty()).map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn mentions(&self, key: &str) -> bool {
        self.0.iter().any(|requirement| requirement.key == key)
    }

    /// Whether it asks that some label have this value.
    pub fn names_value(&self, value: &str) -> bool {
        self.0.iter().any(|own| {
            !own.is_negated && matches!(&own.test, Test::In(values) if values.iter().any(|named| named == value))
        })
    }

    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, test, is_negated }| {
            let passes = value_of(key).is_some_and(|value| match test {
                Test::Exists => true,
                Test::In(values) => values.iter().any(|wanted| wanted == value),
                Test::Above(bound) => value.parse().is_ok_and(|number: i64| number > *bound),
                Test::Below(bound) => value.parse().is_ok_and(|number: i64| number < *bound),
            });
            passes != *is_negated
        })
    }
}

fn label_requirement(term: &str) -> Option<Requirement> {
    let new = |key: &str, test, is_negated| Requirement { key: key.trim().to_owned(), test, is_negated };
    let requirement = if let Some((head, set)) = term.strip_suffix(')').and_then(|open| open.split_once('(')) {
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let values = Test::In(set.split(',').map(|value| value.trim().to_owned()).collect());
        ["in", "notin"].contains(&operator).then(|| new(key, values, operator == "notin"))?
    } else if let Some((key, bound)) = term.split_once('>') {
        new(key, Test::Above(bound.trim().parse().ok()?), false)
    } else if let Some((key, bound)) = term.split_once('<') {
        new(key, Test::Below(bound.trim().parse().ok()?), false)
    } else {
        equality(term)
            .unwrap_or_else(|| new(term.strip_prefix('!').unwrap_or(term), Test::Exists, term.starts_with('!')))
    };
    let is_word =
        |word: &str| word.chars().all(|character| character.is_ascii_alphanumeric() || "-_./".contains(character));
    let has_words = !matches!(&requirement.test, Test::In(values) if !values.iter().all(|value| is_word(value)));
    (!requirement.key.is_empty() && is_word(&requirement.key) && has_words).then_some(requirement)
}

fn equality(term: &str) -> Option<Requirement> {
    let (operator, (key, value)) =
        ["!=", "==", "="].into_iter().find_map(|operator| Some((operator, term.split_once(operator)?)))?;
    let test = Test::In(vec![value.trim().to_owned()]);
    Some(Requirement { key: key.trim().to_owned(), test, is_negated: operator == "!=" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_selector_and_its_opposite_never_agree(key in "[a-b]", values in "[x-y]( ?, ?[x-y])?", held in "[x-z]") {
            let holds = |text: String| Selector::of_labels(&text).unwrap().matches(|key| (key == "a").then_some(&held));
            prop_assert_eq!(holds(format!("{key} in ({values})")), key == "a" && values.contains(&held));
            prop_assert_ne!(holds(format!("{key} in ({values})")), holds(format!(" {key}  notin({values}) ,a")));
            prop_assert_ne!(holds(format!("{key}==x")), holds(format!("{key} != x")));
            prop_assert_ne!(holds(key.clone()), holds(format!("!{key}")));
        }

        #[test]
        fn any_text_is_read_or_refused_as_a_bad_request(text in "[ab1 =!<>(),é]{0,12}( in )?[a(),]{0,4}") {
            for refusal in [Selector::of_labels(&text), Selector::of_fields(&text)].into_iter().filter_map(Result::err) {
                prop_assert_eq!(refusal.code, 400);
            }
        }
    }
}
