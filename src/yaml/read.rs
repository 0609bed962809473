//! The two sorts of YAML that we read: what Helm stored or rendered, and users' manifests.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::{Parser, options};

use super::tree::{Builder, Dialect, MAX_BYTES};
use crate::json::Node;
use crate::json::lean::FieldMask;

/// Reads as Helm does. All that one reader reads shares one limit on memory, aliases included.
#[derive(Default)]
pub struct YamlReader {
    spent: usize,
}

impl YamlReader {
    /// The first document, which is all that Helm reads of a text. Null if there is none.
    pub fn read(&mut self, text: &str) -> Result<Value> {
        let mut text = Cow::Borrowed(text);
        loop {
            let options = options! {
                emit_comments: false,
                bom_inside_document_as_content: true,
                block_scalar_eof_without_line_feed: true,
            };
            let mut builder =
                Builder::new(Parser::new_from_str_with_options(&text, options), Dialect::Helm, &mut self.spent);
            let first = builder.document(&FieldMask::All).with_context(|| format!("line {}", builder.line));
            let first = first.map(|first| first.map(|(_, document)| Value::from(document)).unwrap_or_default());
            // Helm takes `"x"# note` for a value and a comment. Our parser needs the space, and has no option for that.
            let Some(offset) = builder.unseparated_comment.filter(|offset| text.is_char_boundary(*offset)) else {
                return first;
            };
            drop(builder);
            // Each pass counts toward the limit, which so bounds their number.
            self.spent += text.len();
            if self.spent > MAX_BYTES {
                return first;
            }
            text.to_mut().insert(offset, ' ');
        }
    }

    /// Counts toward the limit what a caller adds to the values that it has read.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        ensure!(self.spent <= MAX_BYTES, "the YAML is past the limit of {} MiB", MAX_BYTES >> 20);
        Ok(())
    }
}

/// Each document of a file that is not empty, with its first line.
pub fn documents<'a>(text: &'a str, mask: &FieldMask) -> Result<Vec<(u64, Node<'a>)>> {
    let options = options! { emit_comments: false };
    let (mut documents, mut spent) = (Vec::new(), 0);
    let mut builder = Builder::new(Parser::new_from_str_with_options(text, options), Dialect::Manifest, &mut spent);
    loop {
        let next = builder.document(mask);
        // Stray text after a document's value is that document's fault.
        let number = (documents.len() + usize::from(builder.has_begun)).max(1);
        let place = || format!("document {number}, line {}: can't be read as YAML", builder.line);
        match next.with_context(place)? {
            None => return Ok(documents),
            Some((_, Node::Null)) => {}
            Some((line, document)) => documents.push((line as u64, document)),
        }
    }
}
