//! Printing what was found in many releases, with each fix once.

use std::collections::BTreeMap;

use anyhow::Result;

use super::terminal;
use crate::finding::Fix;

/// A finding or an effect.
pub struct Found<'a> {
    pub release: String,
    /// The rule, or the kind of effect.
    pub name: String,
    pub object: String,
    pub message: &'a str,
    pub fix: &'a Fix,
}

pub fn print(found: &[Found<'_>]) -> Result<()> {
    lines(found).iter().try_for_each(|line| terminal::line(line))
}

/// Groups `items` by a key, in the order in which each key first comes.
fn grouped<T: Copy, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(T) -> K) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (BTreeMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

fn lines(found: &[Found<'_>]) -> Vec<String> {
    let mut lines = Vec::new();
    for sharing_a_fix in grouped(found, |one| one.fix) {
        let releases = grouped(sharing_a_fix.iter().copied(), |one| &one.release);
        let names: Vec<&str> = releases.iter().map(|own| own[0].release.as_str()).collect();
        lines.extend([String::new(), names.join(", ")]);
        for alike in grouped(sharing_a_fix.iter().copied(), |one| (&one.name, one.message)) {
            let of_release = |own: Vec<&Found<'_>>| {
                let objects = own.iter().map(|one| one.object.as_str()).collect::<Vec<_>>().join(", ");
                if names.len() == 1 { objects } else { format!("{} ({objects})", own[0].release) }
            };
            let objects: Vec<String> =
                grouped(alike.iter().copied(), |one| &one.release).into_iter().map(of_release).collect();
            lines.push(format!("  {}: {}: {}", alike[0].name, objects.join(", "), alike[0].message));
        }
        lines.push(format!("    fix: {}", sharing_a_fix[0].fix));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fix_and_each_message_comes_once_and_no_object_is_lost() {
        let (wait, mend) = (Fix::from("wait"), Fix::from("mend it"));
        let found = |release: &str, object: &str, message, fix| Found {
            release: release.into(),
            name: "rule".into(),
            object: object.into(),
            message,
            fix,
        };
        let all = [
            found("shop", "a", "is old", &mend),
            found("shop", "b", "is late", &wait),
            found("blog", "c", "is old", &mend),
            found("shop", "d", "is old", &mend),
            found("blog", "e", "is odd", &mend),
        ];
        assert_eq!(
            lines(&all).join("\n"),
            "\nshop, blog\n  rule: shop (a, d), blog (c): is old\n  rule: blog (e): is odd\n    fix: mend it\n\
             \nshop\n  rule: b: is late\n    fix: wait"
        );
    }
}
