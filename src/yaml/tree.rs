//! From the parser's events to a tree. Going through serde instead takes three times as long.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput};

use super::scalar;
use crate::json::Node;
use crate::json::lean::FieldMask;

pub const MAX_BYTES: usize = 64 << 20;
/// About what one value takes in memory, beside its text.
const BYTES_PER_VALUE: usize = 100;
/// Below the 128 levels at which `serde_json` stops, so that we can read back what we write.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Of two entries with one key the last counts. Every value counts toward the limit on memory.
    Helm,
    /// A key stays as it is written, and a repeated one is a fault, since tools disagree on both. The file's size bounds
    /// all but the copies for aliases.
    Manifest,
}

type Entries<'a> = Vec<(Cow<'a, str>, Node<'a>)>;

pub struct Builder<'a, 'b> {
    parser: Parser<'a, StrInput<'a>>,
    dialect: Dialect,
    /// The line where the parser stopped.
    pub line: usize,
    /// The offset of a `#` with no space before it, if that was the fault.
    pub unseparated_comment: Option<usize>,
    /// Whether the last call of `document` came to the start of one.
    pub has_begun: bool,
    /// The anchored nodes, each with its size.
    anchors: HashMap<usize, (Node<'a>, usize)>,
    /// The keys of every mapping that is still open, each with its line.
    keys: Vec<(Cow<'a, str>, usize)>,
    /// The size of all the values so far, kept or not.
    size: usize,
    spent: &'b mut usize,
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(parser: Parser<'a, StrInput<'a>>, dialect: Dialect, spent: &'b mut usize) -> Self {
        Self {
            parser,
            dialect,
            line: 1,
            unseparated_comment: None,
            has_begun: false,
            anchors: HashMap::new(),
            keys: Vec::new(),
            size: 0,
            spent,
        }
    }

    /// The next document and its first line. What `keep` leaves out is checked all the same.
    pub fn document(&mut self, mask: &FieldMask) -> Result<Option<(usize, Node<'a>)>> {
        self.has_begun = false;
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(None),
                Event::DocumentStart(..) => self.has_begun = true,
                event if event.is_node() => return Ok(Some((self.line, self.value(event, mask, 0)?))),
                _ => {}
            }
        }
    }

    fn value(&mut self, event: Event<'a>, mask: &FieldMask, depth: usize) -> Result<Node<'a>> {
        ensure_depth(depth)?;
        let (before, anchor) = (self.size, event.anchor_id());
        // Its aliases may stand anywhere.
        let mask = if anchor.is_some() { &FieldMask::All } else { mask };
        self.grow(BYTES_PER_VALUE)?;
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                self.grow(text.len())?;
                scalar::read(text, style == ScalarStyle::Plain, tag.as_deref())?
            }
            Event::SequenceStart(..) => Node::List(self.list(mask, depth + 1)?),
            Event::MappingStart(..) => Node::Map(self.map(mask, depth + 1)?),
            Event::Alias(id) => {
                let (value, size) = self.anchors.get(&id).context("an alias stands inside its own anchor")?;
                ensure_depth(depth + height(value))?;
                self.size += size;
                self.spend(*size)?;
                self.anchors[&id].0.clone()
            }
            _ => bail!("a value is missing"),
        };
        if let Some(id) = anchor {
            let size = self.size - before;
            self.spend(size)?;
            self.anchors.insert(id, (value.clone(), size));
        }
        Ok(value)
    }

    fn list(&mut self, mask: &FieldMask, depth: usize) -> Result<Vec<Node<'a>>> {
        let mut list = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(list),
                event => list.extend(mask.item(self.value(event, mask, depth)?)),
            }
        }
    }

    /// What comes later wins, and in `yaml.v2` that goes for a merge too.
    fn map(&mut self, mask: &FieldMask, depth: usize) -> Result<Entries<'a>> {
        let (mut map, first_key) = (Vec::new(), self.keys.len());
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd) {
                return self.forget_keys(first_key).map(|()| map);
            }
            // Helm 4 writes the tag out before it calls a post-renderer.
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain))
                && event.tag().is_none_or(|tag| tag.suffix() == "merge");
            let key = self.key(event, depth)?;
            if self.dialect == Dialect::Manifest && !is_merge {
                self.keys.push((key.clone(), self.line));
            }
            let mask = if is_merge { &FieldMask::All } else { mask.field(&key) };
            let event = self.next()?;
            match self.value(event, mask, depth)? {
                Node::List(sources) if is_merge => {
                    sources.into_iter().rev().try_for_each(|source| merge(&mut map, source))?
                }
                source if is_merge => merge(&mut map, source)?,
                _ if matches!(mask, FieldMask::Nothing) => {}
                value => map.push((key, value)),
            }
        }
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<Cow<'a, str>> {
        let as_written = match &event {
            Event::Scalar(text, ..) if self.dialect == Dialect::Manifest => Some(text.clone()),
            _ => None,
        };
        let typed = scalar::key(self.value(event, &FieldMask::All, depth)?)?;
        Ok(as_written.unwrap_or(typed))
    }

    /// Fails if the mapping that has just ended holds a key twice.
    fn forget_keys(&mut self, first: usize) -> Result<()> {
        let keys = &mut self.keys[first..];
        keys.sort_unstable();
        if let Some([(key, earlier), (_, line)]) = keys.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            self.line = *line;
            bail!("the key {key:.64} is on line {earlier} too: remove one of them");
        }
        self.keys.truncate(first);
        Ok(())
    }

    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event().context("the text ends too early")? {
            Ok((event, span)) => {
                self.line = span.start.line();
                Ok(event)
            }
            Err(error) => {
                self.line = error.marker().line();
                if matches!(error.kind(), ErrorKind::CommentNotSeparated) {
                    self.unseparated_comment = error.marker().byte_offset();
                }
                Err(anyhow!(error.info()))
            }
        }
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        if self.dialect == Dialect::Helm { self.spend(bytes) } else { Ok(()) }
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        *self.spent += bytes;
        ensure!(*self.spent <= MAX_BYTES, "with its aliases, the YAML is past the limit of {} MiB", MAX_BYTES >> 20);
        Ok(())
    }
}

/// What a value that has been read counts toward the limit on memory.
pub fn size_in_memory(value: &Value) -> usize {
    let content = match value {
        Value::String(text) => text.len(),
        Value::Array(list) => list.iter().map(size_in_memory).sum(),
        Value::Object(map) => map.iter().map(|(key, field)| BYTES_PER_VALUE + key.len() + size_in_memory(field)).sum(),
        _ => 0,
    };
    BYTES_PER_VALUE + content
}

fn ensure_depth(depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "the YAML is nested past the limit of {MAX_DEPTH} levels");
    Ok(())
}

fn merge<'a>(map: &mut Entries<'a>, source: Node<'a>) -> Result<()> {
    let Node::Map(entries) = source else { bail!("`<<` takes a map or a list of maps") };
    map.extend(entries);
    Ok(())
}

fn height(value: &Node<'_>) -> usize {
    match value {
        Node::List(list) => 1 + list.iter().map(height).max().unwrap_or(0),
        Node::Map(map) => 1 + map.iter().map(|(_, value)| height(value)).max().unwrap_or(0),
        _ => 0,
    }
}
