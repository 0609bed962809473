//! Printing what was found in many releases, with each fix once.

use std::collections::BTreeMap;

use anyhow::Result;

use super::terminal;
use crate::finding::{Command, Fix};

/// A finding or an effect.
pub struct Found<'a> {
    /// The release's name, after its Tiller's namespace and a slash if there are several.
    pub release: String,
    /// The rule, or the kind of effect.
    pub name: String,
    pub object: String,
    pub message: &'a str,
    pub fix: &'a Fix,
}

impl Found<'_> {
    fn release_name(&self) -> &str {
        self.release.rsplit('/').next().unwrap_or_default()
    }

    /// Its fix with no release in it, if that is one command which takes many.
    fn shared_fix(&self) -> Option<Fix> {
        let [command] = self.fix.commands.as_slice() else { return None };
        Some(Fix { commands: vec![command.without_release(self.release_name())?], ..self.fix.clone() })
    }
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
    for sharing_a_fix in grouped(found, |one| one.shared_fix().ok_or(one.fix)) {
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
        let for_all = |Fix { lead, commands, remark }| {
            let name_each = |command: Command| command.args(releases.iter().map(|own| own[0].release_name()));
            Fix { lead, commands: commands.into_iter().map(name_each).collect(), remark }
        };
        let first = sharing_a_fix[0];
        lines.push(format!("    fix: {}", first.shared_fix().map_or_else(|| first.fix.clone(), for_all)));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fix_and_each_message_comes_once_and_no_object_is_lost() {
        let (wait, mend) = (Fix::from("wait"), ["shop", "blog"].map(|name| Fix::from(Command::migrate("team", name))));
        let found = |release: &str, object: &str, message, fix| Found {
            release: release.into(),
            name: "rule".into(),
            object: object.into(),
            message,
            fix,
        };
        let all = [
            found("shop", "a", "is old", &mend[0]),
            found("shop", "b", "is late", &wait),
            found("blog", "c", "is old", &mend[1]),
            found("shop", "d", "is old", &mend[0]),
            found("blog", "e", "is odd", &mend[1]),
        ];
        assert_eq!(
            lines(&all).join("\n"),
            "\nshop, blog\n  rule: shop (a, d), blog (c): is old\n  rule: blog (e): is odd\n    fix: tillerguard migrate -n team shop blog\n\
             \nshop\n  rule: b: is late\n    fix: wait"
        );
    }
}
