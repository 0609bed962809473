//! What the user reads of a plan. The end of a long one is all that stays on the screen, so what matters comes last.

use super::{Consent, Console, Plan};
use crate::cluster::Cluster;

impl Plan {
    pub(super) fn show(&self, cluster: &Cluster, console: &dyn Console, consent: Consent) {
        let (lines, warnings) = (self.lines(), self.warnings.iter().map(|warning| format!("warning: {warning}")));
        let Some(namespace) = &self.heading else {
            if !self.steps.is_empty() {
                console.note(&format!("Cluster: {}", cluster.name()));
            }
            lines.iter().filter(|_| consent.dry_run).for_each(|line| console.line(&format!("would {line}")));
            return warnings.for_each(|warning| console.note(&warning));
        };
        if self.steps.is_empty() {
            console.line(&format!("Nothing to do in {namespace}."));
        } else {
            console.line(&format!("Plan for {namespace}:"));
            for line in &lines {
                console.line(&format!("  {line}"));
            }
            console.line(&format!("Cluster: {}", cluster.name()));
            console.line(&summary(&lines));
        }
        warnings.for_each(|warning| console.line(&warning));
    }

    /// For after the news of a success, which must not be the last word while a warning holds.
    pub fn repeat_warnings(&self, console: &dyn Console) {
        if !self.warnings.is_empty() {
            console.line("These warnings still hold:");
            self.warnings.iter().for_each(|warning| console.line(&format!("  {warning}")));
        }
    }
}

/// Counts the steps by their first word. An indented line is a detail of the step above it.
fn summary(lines: &[String]) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for verb in lines.iter().filter_map(|line| line.split([' ', ',']).next()).filter(|verb| !verb.is_empty()) {
        match counts.iter_mut().find(|(known, _)| *known == verb) {
            Some((_, count)) => *count += 1,
            None => counts.push((verb, 1)),
        }
    }
    let total: usize = counts.iter().map(|(_, count)| count).sum();
    let counts: Vec<String> = counts.iter().map(|(verb, count)| format!("{verb} {count}")).collect();
    format!("Summary: {total} {} ({})", if total == 1 { "step" } else { "steps" }, counts.join(", "))
}
