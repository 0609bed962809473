//! A template as the lines of YAML documents, whatever actions stand between them.

use std::ops::Range;

pub struct SourceDocument<'a> {
    pub span: Range<usize>,
    /// Only those that begin with a key.
    pub lines: Vec<Line<'a>>,
}

pub struct Line<'a> {
    /// Where the line begins.
    pub start: usize,
    /// That of the key, which may follow the dash of a list's item.
    pub column: usize,
    pub key: &'a str,
    /// What follows the colon, without a comment.
    pub value: &'a str,
    /// From the key to the end of the value.
    pub span: Range<usize>,
}

pub fn documents(source: &str) -> Vec<SourceDocument<'_>> {
    let mut found = Vec::new();
    let (mut document, mut start) = (SourceDocument { span: 0..0, lines: Vec::new() }, 0);
    for text in source.split_inclusive('\n') {
        let end = start + text.len();
        if text.starts_with("---") {
            found.push(std::mem::replace(&mut document, SourceDocument { span: end..end, lines: Vec::new() }));
        }
        document.lines.extend(Line::read(text, start));
        (document.span.end, start) = (end, end);
    }
    found.push(document);
    found.retain(|document| document.top("kind").next().is_some());
    found
}

impl<'a> SourceDocument<'a> {
    /// The lines that set one of the object's own fields. Each branch of an `if` may have one.
    pub fn top(&self, key: &str) -> impl Iterator<Item = &Line<'a>> {
        self.lines.iter().filter(move |line| line.column == 0 && line.key == key)
    }

    /// `None` unless it is always the same.
    pub fn kind(&self) -> Option<&'a str> {
        let kind = self.top("kind").next()?.literal()?;
        self.top("kind").all(|line| line.literal() == Some(kind)).then_some(kind)
    }

    /// The position among `lines` of the only one at this path.
    pub fn find(&self, path: &[&str]) -> Option<usize> {
        let mut candidates: Vec<usize> = (0..self.lines.len()).filter(|index| self.lines[*index].column == 0).collect();
        let mut found = None;
        for key in path {
            candidates.retain(|index| self.lines[*index].key == *key);
            let [only] = candidates[..] else { return None };
            (found, candidates) = (Some(only), self.children(only));
        }
        found
    }

    /// The positions of the lines directly below one.
    pub fn children(&self, parent: usize) -> Vec<usize> {
        let below = parent + 1..self.next_beside(parent).unwrap_or(self.lines.len());
        let column = below.clone().map(|index| self.lines[index].column).min();
        below.filter(|index| Some(self.lines[*index].column) == column).collect()
    }

    /// The position of the next line that is not below this one.
    pub fn next_beside(&self, index: usize) -> Option<usize> {
        (index + 1..self.lines.len()).find(|next| self.lines[*next].column <= self.lines[index].column)
    }
}

impl<'a> Line<'a> {
    fn read(text: &'a str, start: usize) -> Option<Self> {
        let entry = text.trim_start_matches([' ', '-']);
        let entry_start = text.len() - entry.len();
        let entry = entry.rsplit_once(" #").filter(|(_, rest)| !rest.contains("}}")).map_or(entry, |(entry, _)| entry);
        let (key, value) = entry.split_once(':')?;
        let key = key.trim_matches(['"', '\'']);
        let is_key = !key.is_empty() && key.chars().all(|next| next.is_ascii_alphanumeric() || "-_./".contains(next));
        let span = start + entry_start..start + entry_start + entry.trim_end().len();
        is_key.then(|| Self { start, column: entry_start, key, value: value.trim(), span })
    }

    /// `None` if an action writes the value.
    pub fn literal(&self) -> Option<&'a str> {
        (!self.value.contains("{{")).then(|| self.value.trim_matches(['"', '\'']))
    }

    /// Lines that take this one's place, each at its column.
    pub fn becomes(&self, lines: &str) -> (Range<usize>, String) {
        (self.span.clone(), lines.replace('\n', &format!("\n{}", " ".repeat(self.column))))
    }
}
