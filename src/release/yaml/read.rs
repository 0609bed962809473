//! From the parser's events to JSON.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, StrInput};

use super::scalar;

const MAX_BYTES: usize = 64 << 20;
/// About what one value takes in memory, beside its text.
const BYTES_PER_VALUE: usize = 100;
/// Below the 128 levels at which `serde_json` stops, so that we can read back what we write.
const MAX_DEPTH: usize = 100;

/// All that one reader reads shares one limit on memory, aliases included.
#[derive(Default)]
pub struct YamlReader {
    spent: usize,
}

impl YamlReader {
    /// The first document, which is all that Helm reads of a text. Null if there is none.
    pub fn read(&mut self, text: &str) -> Result<Value> {
        let options = granit_parser::options! {
            emit_comments: false,
            bom_inside_document_as_content: true,
            block_scalar_eof_without_line_feed: true,
        };
        let parser = Parser::new_from_str_with_options(text, options);
        let mut builder = Builder { parser, line: 1, anchors: HashMap::new(), spent: &mut self.spent };
        builder.document().with_context(|| format!("line {}", builder.line))
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    /// Each with what a copy of it costs.
    anchors: HashMap<usize, (Value, usize)>,
    spent: &'a mut usize,
}

impl<'a> Builder<'a> {
    fn document(&mut self) -> Result<Value> {
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(Value::Null),
                event if event.is_node() => return self.value(event, 0),
                _ => {}
            }
        }
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        let before = *self.spent;
        self.spend(BYTES_PER_VALUE, depth)?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                self.spend(text.len(), depth)?;
                scalar::read(text, style == ScalarStyle::Plain, tag.as_deref())?
            }
            Event::SequenceStart(..) => self.list(depth + 1)?.into(),
            Event::MappingStart(..) => self.map(depth + 1)?.into(),
            Event::Alias(id) => {
                let (value, cost) = self.anchors.get(&id).context("an alias stands inside its own anchor")?;
                self.spend(*cost, depth + height(value))?;
                self.anchors[&id].0.clone()
            }
            _ => bail!("a value is missing"),
        };
        if let Some(id) = anchor {
            let cost = *self.spent - before;
            self.spend(cost, depth)?;
            self.anchors.insert(id, (value.clone(), cost));
        }
        Ok(value)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Value>> {
        let mut list = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(list),
                event => list.push(self.value(event, depth)?),
            }
        }
    }

    /// What comes later wins, and in `yaml.v2` that goes for a merge too.
    fn map(&mut self, depth: usize) -> Result<Map<String, Value>> {
        let mut map = Map::new();
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                return Ok(map);
            }
            // Helm 4 writes the tag out before it calls a post-renderer.
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain))
                && event.tag().is_none_or(|tag| tag.suffix() == "merge");
            let key = scalar::key(self.value(event, depth)?)?;
            let event = self.next()?;
            match self.value(event, depth)? {
                Value::Array(sources) if is_merge => {
                    sources.into_iter().rev().try_for_each(|source| merge(&mut map, source))?
                }
                source if is_merge => merge(&mut map, source)?,
                value => drop(map.insert(key, value)),
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event().context("the text ends too early")? {
            Ok((event, span)) => {
                self.line = span.start.line();
                Ok(event)
            }
            Err(error) => {
                self.line = error.marker().line();
                Err(anyhow!(error.info()))
            }
        }
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Result<()> {
        *self.spent += bytes;
        ensure!(*self.spent <= MAX_BYTES, "with its aliases, the YAML takes more than {} MiB", MAX_BYTES >> 20);
        ensure!(depth <= MAX_DEPTH, "the YAML is more than {MAX_DEPTH} levels deep");
        Ok(())
    }
}

fn merge(map: &mut Map<String, Value>, source: Value) -> Result<()> {
    let Value::Object(fields) = source else { bail!("`<<` takes a map or a list of maps") };
    map.extend(fields);
    Ok(())
}

fn height(value: &Value) -> usize {
    match value {
        Value::Array(list) => 1 + list.iter().map(height).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(height).max().unwrap_or(0),
        _ => 0,
    }
}
