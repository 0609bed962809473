//! Removed APIs in the text of a template. This also reaches what the release has switched off.

use super::outline::{Line, SourceDocument, documents};
use super::syntax::{Splice, actions, enclose, is_balanced, quoted, splice};
use super::template::Template;
use crate::release::removed::{self, CRD, EXTENSIONS, WEBHOOKS, WORKLOADS};
use crate::release::served::Served;

pub const REMOVED_API: &str = "The server no longer serves that API.";
const EXTINCT: &str = "Kubernetes has removed this kind, and it has no successor.";
const COPIED_SELECTOR: &str = "apps/v1 needs the selector that the old API took from the pod's labels.";
const INGRESS_V1: &str = "networking.k8s.io/v1";

pub fn convert(template: &mut Template, served: &Served) {
    let source = template.text.clone();
    let documents = documents(&source);
    if let Some(kind) = only_extinct_kind(&documents, served) {
        let condition = format!("if .Capabilities.APIVersions.Has {}", quoted(&kind));
        return template.rewrite(enclose(&source, &condition), EXTINCT);
    }
    let splices = documents.iter().flat_map(|document| convert_document(document, served)).collect();
    template.edit(splices, [REMOVED_API]);
}

/// For a template that renders nothing today, so that no live selector is known.
pub fn copy_selectors(template: &mut Template) {
    let source = template.text.clone();
    let copy = |document: &SourceDocument<'_>| {
        document.kind().filter(|kind| WORKLOADS.contains(kind))?;
        let spec = document.find(&["spec"])?;
        let children = document.children(spec);
        if children.iter().any(|child| document.lines[*child].key == "selector") {
            return None;
        }
        let labels = document.find(&["spec", "template", "metadata", "labels"])?;
        let block = &source[document.lines[labels].span.start + "labels:".len()..];
        let length = document.lines[document.next_beside(labels)?].start - (source.len() - block.len());
        // The lines before the next key may begin a block that belongs to that key.
        let mut ends = block[..length].rmatch_indices('\n').map(|(end, _)| end);
        let block = ends.find_map(|end| Some(&block[..end]).filter(|block| is_balanced(block)))?;
        let uses_variable = block.match_indices('$').any(|(at, _)| !block[at + 1..].starts_with(['.', ' ']));
        let indent = " ".repeat(document.lines[*children.first()?].column);
        let end = document.lines[spec].span.end;
        (!uses_variable).then(|| (end..end, format!("\n{indent}selector:\n{indent}  matchLabels:{block}")))
    };
    template.edit(documents(&source).iter().filter_map(copy).collect(), [COPIED_SELECTOR]);
}

/// `helm template` claims each API that Helm knows, so a question about one that the server lacks must find no match.
pub fn hide_unserved(source: &str, served: &Served) -> String {
    let mut splices = Vec::new();
    for action in actions(source) {
        for pair in action.words.windows(2).filter(|pair| pair[0].reads(".APIVersions.Has")) {
            let asked = pair[1].text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            if asked.is_some_and(|asked| served.api_versions().all(|known| known != asked)) {
                splices.push((pair[1].span(), quoted("unserved")));
            }
        }
    }
    splice(source, splices)
}

/// As `.Capabilities.APIVersions` would name it.
fn only_extinct_kind(documents: &[SourceDocument<'_>], served: &Served) -> Option<String> {
    let kind = documents.first()?.kind().filter(|kind| documents.iter().all(|other| other.kind() == Some(kind)))?;
    let own = documents[0].top("apiVersion").find_map(Line::literal).unwrap_or("policy/v1beta1");
    removed::is_extinct(own, kind, served).then(|| format!("{own}/{kind}"))
}

fn convert_document(document: &SourceDocument<'_>, served: &Served) -> Vec<Splice> {
    let kinds: Option<Vec<&str>> = document.top("kind").map(Line::literal).collect();
    let Some(kinds) = kinds else { return Vec::new() };
    let (mut splices, mut body) = (Vec::new(), None);
    for line in document.top("apiVersion").filter(|line| is_balanced(line.value)) {
        let is_old_ingress = kinds == ["Ingress"] && !lines_with(document, "serviceName").is_empty();
        let Some(old) = line.literal().or(is_old_ingress.then_some(EXTENSIONS)) else { continue };
        let Some(new) = removed::successor(old, kinds[0], served) else { continue };
        let edits = match kinds[0] {
            _ if kinds.iter().any(|kind| removed::successor(old, kind, served) != Some(new)) => None,
            "Ingress" if new == INGRESS_V1 => convert_ingress(document),
            "HorizontalPodAutoscaler" if old == "autoscaling/v2beta1" => Some(convert_metrics(document)),
            // Their bodies change too much for an edit of lines.
            kind if kind == CRD || WEBHOOKS.contains(&kind) => None,
            _ => Some(Vec::new()),
        };
        if edits.is_some() {
            splices.push(line.becomes(&format!("apiVersion: {new}")));
            body = body.or(edits);
        }
    }
    splices.into_iter().chain(body.into_iter().flatten()).collect()
}

/// `None` if a backend is not written as two lines.
fn convert_ingress(document: &SourceDocument<'_>) -> Option<Vec<Splice>> {
    let (names, ports) = (lines_with(document, "serviceName"), lines_with(document, "servicePort"));
    if names.len() != ports.len() {
        return None;
    }
    let mut splices = Vec::new();
    for (name, port) in names.into_iter().zip(ports) {
        let lead = |is_first: bool| if is_first { "service:\n  " } else { "  " };
        splices.push(name.becomes(&format!("{}name: {}", lead(name.start < port.start), name.value)));
        splices.push(port.becomes(&format!(
            "{}port:\n    {}: {}",
            lead(port.start < name.start),
            port_key(port),
            port.value
        )));
    }
    let top_column =
        document.find(&["spec"]).and_then(|spec| Some(document.lines[*document.children(spec).first()?].column));
    for backend in lines_with(document, "backend") {
        if Some(backend.column) == top_column {
            splices.push(backend.becomes(format!("defaultBackend: {}", backend.value).trim_end()));
        } else if lines_with(document, "pathType").is_empty() {
            splices.push(
                backend.becomes(format!("pathType: ImplementationSpecific\nbackend: {}", backend.value).trim_end()),
            );
        }
    }
    Some(splices)
}

/// One field took a port's name or its number, and now each has its own.
fn port_key(port: &Line<'_>) -> String {
    let pipeline = match actions(port.value).as_slice() {
        [only] if only.span.len() == port.value.len() && !only.words.is_empty() => match only.keyword() {
            "" => Some(port.value[only.span_of(0..only.words.len())].to_owned()),
            "template" => Some(port.value[only.span_of(0..only.words.len())].replacen("template", "include", 1)),
            _ => None,
        },
        _ => None,
    };
    match pipeline {
        Some(pipeline) => {
            format!(r#"{{{{ regexMatch "^[0-9]+$" (toString ({pipeline})) | ternary "number" "name" }}}}"#)
        }
        None if port.value.starts_with(|first: char| first.is_ascii_digit() || first == '{') => "number".into(),
        None => "name".into(),
    }
}

fn convert_metrics(document: &SourceDocument<'_>) -> Vec<Splice> {
    let convert = |line: &Line<'_>| {
        let start = match line.key {
            "targetAverageUtilization" => "target:\n  type: Utilization\n  averageUtilization",
            "targetAverageValue" => "target:\n  type: AverageValue\n  averageValue",
            "targetValue" => "target:\n  type: Value\n  value",
            "metricName" => "metric:\n  name",
            "target" => "describedObject",
            _ => return None,
        };
        Some(line.becomes(format!("{start}: {}", line.value).trim_end()))
    };
    document.lines.iter().filter_map(convert).collect()
}

fn lines_with<'a>(document: &'a SourceDocument<'a>, key: &str) -> Vec<&'a Line<'a>> {
    document.lines.iter().filter(|line| line.key == key).collect()
}
