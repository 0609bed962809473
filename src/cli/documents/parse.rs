//! From the text of a file to its YAML or JSON documents.

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

const MAX_ALIASED_VALUES: usize = 100_000;
const MAX_ALIASED_BYTES: usize = 16 * 1024 * 1024;

/// Each document that is not empty, with its first line.
pub fn parse<'a, T: Deserialize<'a>>(source: &'a str) -> Result<Vec<(u64, T)>> {
    // As in kubectl, a brace announces JSON, whose documents may follow each other with nothing between.
    if source.trim_start().starts_with('{') {
        parse_json(source).or_else(|as_json| parse_yaml(source).map_err(|_| as_json))
    } else {
        parse_yaml(source)
    }
}

fn parse_json<'a, T: Deserialize<'a>>(source: &'a str) -> Result<Vec<(u64, T)>> {
    let mut documents = Vec::new();
    let mut stream = serde_json::Deserializer::from_str(source).into_iter::<T>();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = source.len() - source[stream.byte_offset()..].trim_start().len();
        line += source[counted..start].matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            None => return Ok(documents),
            Some(Ok(value)) => documents.push((line, value)),
            Some(Err(error)) => {
                bail!("document {}, line {}: not valid JSON: {error}", documents.len() + 1, error.line())
            }
        }
    }
}

fn parse_yaml<'a, T: Deserialize<'a>>(source: &'a str) -> Result<Vec<(u64, T)>> {
    let options = || {
        serde_saphyr::options! {
            // Kubernetes reads YAML 1.1, where `defaultMode: 0400` is octal.
            legacy_octal_numbers: true,
            // A snippet could show a Secret's value.
            with_snippet: false,
            emit_comments: false,
            // Aliases may add only so much to what the file itself could hold.
            budget: serde_saphyr::budget! {
                max_nodes: source.len() / 2 + MAX_ALIASED_VALUES,
                max_total_scalar_bytes: source.len() + MAX_ALIASED_BYTES,
                max_documents: usize::MAX,
                max_events: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
        }
    };
    let documents: Vec<Spanned<T>> =
        serde_saphyr::from_str_multiple_with_options(source, options()).map_err(|error| {
            let mut reader = source.as_bytes();
            let sound = serde_saphyr::read_with_options::<_, IgnoredAny>(&mut reader, options())
                .take_while(Result::is_ok)
                .count();
            let line = error.location().map_or(1, |location| location.line());
            let fault = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            anyhow!("document {}, line {line}: can't be read as YAML: {fault}", sound + 1)
        })?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}
