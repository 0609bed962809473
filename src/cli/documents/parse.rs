//! From the text of a file to its YAML or JSON documents.

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::json::Node;
use crate::json::lean::FieldMask;
use crate::yaml;

/// Each document that is not empty, with its first line. `keep` names the fields that a `T` holds.
pub fn parse<'a, T: Deserialize<'a> + From<Node<'a>>>(source: &'a str, mask: &FieldMask) -> Result<Vec<(u64, T)>> {
    let as_yaml = || Ok(yaml::documents(source, mask)?.into_iter().map(|(line, tree)| (line, tree.into())).collect());
    // As in kubectl, a brace announces JSON, whose documents may follow each other with nothing between.
    if source.trim_start().starts_with('{') {
        parse_json(source).or_else(|as_json| as_yaml().map_err(|_| as_json))
    } else {
        as_yaml()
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
