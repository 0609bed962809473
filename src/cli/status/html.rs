//! The report for auditors: one file, with no script and nothing fetched. `maud` escapes all that it is given.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::IntoEnumIterator;

use super::migrated;
use crate::cli::history;
use crate::finding::{Finding, Level};
use crate::ledger::record::whole_second;
use crate::ops::status::{ClusterStatus, Details, Stage, TillerStatus};
use crate::text::printable;

const CHANGES_SHOWN: usize = 20;
/// A report on more Tillers than this folds the details away, in print too.
const UNFOLDED: usize = 3;

/// `only` is the namespace that the report was narrowed to.
pub fn page(clusters: &[ClusterStatus], only: Option<&str>) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Tiller report" }
                style { (PreEscaped(include_str!("report.css").replace('\n', " "))) }
            }
            body {
                h1 { "Tiller report" }
                p.quiet {
                    "Made at " (whole_second(Timestamp::now())) " by tillerguard " (env!("CARGO_PKG_VERSION")) ". "
                    @if let Some(namespace) = only { strong { "It covers only the namespace " (namespace) "." } }
                }
                (totals(clusters))
                (actions(clusters))
                h2 { "Clusters" }
                (fleet(clusters))
                @let is_short = clusters.iter().map(|cluster| cluster.tillers.len().max(1)).sum::<usize>() <= UNFOLDED;
                @for (index, cluster) in clusters.iter().enumerate() { (cluster_section(index, cluster, is_short)) }
            }
        }
    };
    // A browser too obeys the characters that reorder a line.
    printable(&page.into_string()) + "\n"
}

fn totals(clusters: &[ClusterStatus]) -> Markup {
    let tillers: Vec<&TillerStatus> = clusters.iter().flat_map(|cluster| &cluster.tillers).collect();
    let unread = clusters.iter().filter(|cluster| cluster.error.is_some()).count();
    let findings: usize = clusters.iter().map(ClusterStatus::count_findings).sum();
    let open = tillers.iter().filter(|tiller| tiller.stage == Stage::Open).count();
    html! {
        @if unread > 0 {
            p.alarm {
                (unread) " of " (clusters.len()) " clusters could not be read in full. Nothing unread is counted below."
            }
        }
        div.totals {
            div { b { (clusters.len() - unread) " of " (clusters.len()) } "clusters read in full" }
            div.bad[open > 0] { b { (open) " of " (tillers.len()) } "Tillers open" }
            div.bad[findings > 0] { b { (findings) } "findings" }
            div { b { (migrated_in_all(&tillers)) } "releases migrated" }
        }
        (stage_bar(&tillers))
        dl.legend {
            @for stage in Stage::iter() {
                div {
                    dt { (badge(stage)) " " (tillers.iter().filter(|tiller| tiller.stage == stage).count()) }
                    dd { (meaning(stage)) }
                }
            }
        }
    }
}

/// One row for each cluster that was not read, and for each Tiller with a finding. The gravest come first.
fn actions(clusters: &[ClusterStatus]) -> Markup {
    let mut tillers: Vec<(&ClusterStatus, &TillerStatus)> =
        clusters.iter().flat_map(|cluster| cluster.tillers.iter().map(move |tiller| (cluster, tiller))).collect();
    tillers.retain(|(_, tiller)| tiller.findings > 0 || tiller.stage == Stage::Open);
    tillers.sort_by_key(|(_, tiller)| (tiller.stage != Stage::Open, Reverse(tiller.findings)));
    let rules = |findings: &[Finding]| {
        let grave = findings.iter().filter(|finding| finding.level != Level::Note);
        let rules: BTreeSet<&str> = grave.map(|finding| finding.rule.into()).collect();
        Vec::from_iter(rules).join(", ")
    };
    let has_own = |cluster: &&ClusterStatus| Finding::count(&cluster.findings) > 0;
    html! {
        h2 { "What needs action" }
        @for cluster in clusters {
            @if let Some(error) = &cluster.error { p.alarm { strong { (title(cluster)) " could not be read: " } (error) } }
        }
        @if tillers.is_empty() && !clusters.iter().any(|cluster| has_own(&cluster)) {
            p { "Nothing in what could be read." }
        } @else {
            table.actions {
                thead { tr { th { "Cluster" } th { "Tiller" } th { "Findings" } th { "Next" } } }
                @for (cluster, tiller) in tillers {
                    tr {
                        td { (title(cluster)) }
                        td { (tiller.namespace) " " (badge(tiller.stage)) }
                        td { @if let Some(own) = &tiller.details { (rules(&own.findings)) } }
                        td { code { (tiller.next) } }
                    }
                }
                @for cluster in clusters.iter().filter(has_own) {
                    tr { td { (title(cluster)) } td { "all" } td { (rules(&cluster.findings)) } td { code { (cluster.next) } } }
                }
            }
        }
    }
}

fn fleet(clusters: &[ClusterStatus]) -> Markup {
    html! {
        table.fleet {
            thead { tr { th { "Cluster" } th { "Tillers" } th { "Findings" } th { "Releases migrated" } } }
            @for (index, cluster) in clusters.iter().enumerate() {
                @let tillers: Vec<&TillerStatus> = cluster.tillers.iter().collect();
                @let is_unread = cluster.error.is_some();
                tr {
                    td { a href={ "#cluster-" (index) } { (title(cluster)) } }
                    td {
                        (stage_bar(&tillers))
                        @if is_unread {
                            span.badge.unknown { @if tillers.is_empty() { "not read" } @else { "partly read" } }
                        } @else if tillers.is_empty() { "none" }
                    }
                    @if is_unread && tillers.is_empty() { td { "unknown" } td { "unknown" } } @else {
                        td { (cluster.count_findings()) @if is_unread { " or more" } }
                        td { (migrated_in_all(&tillers)) }
                    }
                }
            }
        }
    }
}

fn cluster_section(index: usize, cluster: &ClusterStatus, is_open: bool) -> Markup {
    let installed = cluster.installed.map_or("unknown", |is_installed| if is_installed { "yes" } else { "no" });
    let user = if cluster.user.is_empty() { "unknown" } else { &cluster.user };
    html! {
        details id={ "cluster-" (index) } open[is_open] {
            summary { (title(cluster)) }
            p.quiet { "Server: " (cluster.server) " · User: " (user) " · tillerguard installed: " (installed) }
            @if let Some(error) = &cluster.error {
                p.alarm { strong { "Could not be read: " } (error) }
            } @else if cluster.tillers.is_empty() { p { "No Tiller was found." } }
            @if !cluster.findings.is_empty() {
                h4 { "Findings that concern no single Tiller" }
                (findings(&cluster.findings))
            }
            @for tiller in &cluster.tillers {
                article {
                    h3 { (tiller.namespace) " " (badge(tiller.stage)) " " span.quiet { (tiller.workload) " in " (title(cluster)) } }
                    p {
                        "Releases migrated: " (migrated(tiller))
                        @if let Some(count) = tiller.releases { ", and upgraded since: " (count.upgraded) } ". "
                        @if !tiller.next.is_empty() { "Next: " code { (tiller.next) } }
                    }
                    @if let Some(needs) = &tiller.needs { p { "Needed first: " (needs) } }
                    @if let Some(own) = &tiller.details { (details(tiller.stage, own, cluster.error.is_some())) }
                }
            }
        }
    }
}

fn details(stage: Stage, details: &Details, has_gaps: bool) -> Markup {
    html! {
        h4 { "Checks passed" }
        @if details.passed.is_empty() { p { "None." } }
        ul.passed { @for check in &details.passed { li { (check) } } }
        @if has_gaps { p.alarm { "Part of this cluster could not be read, as above. Other checks may pass or fail." } }
        h4 { "Findings" }
        @if details.findings.is_empty() {
            p { @if has_gaps { "None in what could be read." } @else { "None." } }
        } @else { (findings(&details.findings)) }
        @if !matches!(stage, Stage::Retired | Stage::Absent) {
            h4 { "Who can deploy" }
            @match &details.subjects {
                Some(subjects) => (table(["Kind", "Name", "Access", "Certificates", "Through"], subjects.iter().cloned())),
                None => p.alarm { "Could not be read." },
            }
            @for remark in &details.remarks { p { (remark) } }
        }
        h4 { "Changes in the last 30 days" }
        @if let Some(time) = details.changes_whole_since {
            p.alarm { "The record is whole only since " (format!("{time:.0}")) ". Earlier changes were pushed out, or destroyed by an uninstall." }
        }
        @match details.changes.as_deref() {
            None => p.alarm { "Could not be read." },
            Some([]) if stage == Stage::Gated => p { "None is on record." },
            Some([]) => p { "None is on record. Only a Tiller behind the gate records them." },
            Some(changes) => {
                @let header = ["Time", "User", "Action", "Release", "Revision", "Chart", "Outcome"];
                (table(header, changes.iter().take(CHANGES_SHOWN).cloned().map(history::cells)))
                @if changes.len() > CHANGES_SHOWN {
                    p { "These are the newest of " (changes.len()) ". " "The command " code { "history" } " shows all." }
                }
                @if matches!(stage, Stage::Open | Stage::Hardened) { p { "It has no gate now, so later changes are not on record." } }
            }
        }
    }
}

fn findings(findings: &[Finding]) -> Markup {
    html! {
        ul.findings {
            @for finding in findings {
                li {
                    span.badge.(finding.level) { (finding.level) } " " strong { (finding.rule) } " "
                    span.quiet { (finding.object) }
                    div { (finding.message) }
                    div { "Fix: " code { (finding.fix) } }
                }
            }
        }
    }
}

fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> Markup {
    html! {
        table {
            thead { tr { @for name in header { th { (name) } } } }
            @for row in rows { tr { @for cell in row { td { (cell) } } } }
        }
    }
}

/// Each part also says its stage, for print in grey and for those who don't tell the colours apart.
fn stage_bar(tillers: &[&TillerStatus]) -> Markup {
    html! {
        @if !tillers.is_empty() {
            div.bar {
                @for stage in Stage::iter() {
                    @let count = tillers.iter().filter(|tiller| tiller.stage == stage).count();
                    @if count > 0 { span.(stage) style={ "flex-grow: " (count) } { (count) " " (stage) } }
                }
            }
        }
    }
}

fn migrated_in_all(tillers: &[&TillerStatus]) -> String {
    let counts = || tillers.iter().filter_map(|tiller| tiller.releases);
    let (migrated, helm2): (usize, usize) =
        (counts().map(|one| one.migrated).sum(), counts().map(|one| one.helm2).sum());
    format!("{migrated} of {}{}", migrated + helm2, if counts().count() < tillers.len() { " known" } else { "" })
}

fn title(cluster: &ClusterStatus) -> &str {
    if cluster.context.is_empty() { &cluster.server } else { &cluster.context }
}

fn badge(stage: Stage) -> Markup {
    html! { span.badge.(stage) { (stage) } }
}

fn meaning(stage: Stage) -> &'static str {
    match stage {
        Stage::Open => "obeys clients that have no certificate",
        Stage::Hardened => "asks each client for a certificate",
        Stage::Gated => "also checks each call and records each change",
        Stage::Absent => "runs outside the cluster or is gone, and its releases are here",
        Stage::Retired => "has been removed, or has moved to another namespace",
    }
}
