//! The actions of a Go template, as far as an edit must know them.

use std::ops::Range;

const BLOCKS: [&str; 5] = ["if", "range", "with", "define", "block"];
const OTHER_KEYWORDS: [&str; 3] = ["else", "end", "template"];

pub struct Action<'a> {
    /// With its braces.
    pub span: Range<usize>,
    /// Empty for a comment.
    pub words: Vec<Word<'a>>,
    /// The number of blocks around it. An `end` is outside the block that it closes.
    pub depth: usize,
    pub is_in_range: bool,
}

/// An operand, a function, a keyword or a sign.
#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub start: usize,
    pub text: &'a str,
}

/// Text that takes the place of a span.
pub type Splice = (Range<usize>, String);

/// Up to the first that does not end.
pub fn actions(source: &str) -> Vec<Action<'_>> {
    let (mut found, mut open, mut ranges, mut position) = (Vec::new(), Vec::new(), 0, 0);
    while let Some(start) = source[position..].find("{{").map(|offset| position + offset) {
        let Some((words, end)) = words_from(source, start + 2) else { break };
        let first = words.first().map_or("", |word| word.text);
        if first == "end" && open.pop() == Some("range") {
            ranges -= 1;
        }
        found.push(Action { span: start..end, words, depth: open.len(), is_in_range: ranges > 0 });
        if BLOCKS.contains(&first) {
            open.push(first);
            ranges += usize::from(first == "range");
        }
        position = end;
    }
    found
}

/// Of two splices that overlap, only the first is made.
pub fn splice(source: &str, mut splices: Vec<Splice>) -> String {
    splices.sort_by_key(|(span, _)| span.start);
    let (mut output, mut position) = (String::new(), 0);
    for (span, text) in splices {
        if span.start >= position {
            output.extend([&source[position..span.start], &text]);
            position = span.end;
        }
    }
    output + &source[position..]
}

/// The name and the span of each `define`.
pub fn definitions(source: &str) -> Vec<(&str, Range<usize>)> {
    let (mut found, mut open) = (Vec::new(), None);
    for action in actions(source).iter().filter(|action| action.depth == 0) {
        match action.keyword() {
            "define" => open = action.words.get(1).map(|name| (name.text.trim_matches(['"', '`']), action.span.start)),
            "end" => found.extend(open.take().map(|(name, start)| (name, start..action.span.end))),
            _ => {}
        }
    }
    found
}

/// A template's `define` blocks alone. Other templates may need them.
pub fn only_definitions(source: &str) -> String {
    definitions(source).into_iter().map(|(_, span)| &source[span]).collect()
}

/// Puts a template into a block that `opening` begins, without changing a byte of what it renders. A `define` can't be
/// inside a block, so each moves to the top.
pub fn enclose(source: &str, opening: &str) -> String {
    let gap = |span: Range<usize>| {
        let text = &source[span.clone()];
        let (left, right) =
            (if text.starts_with("{{-") { "- " } else { "" }, if text.ends_with("-}}") { " -" } else { "" });
        (span, format!("{{{{{left}/* Its definition is at the top. */{right}}}}}"))
    };
    let body = splice(source, definitions(source).into_iter().map(|(_, span)| gap(span)).collect());
    let top = only_definitions(source);
    let before = if top.is_empty() { "" } else { "\n" };
    let after = if body.starts_with(char::is_whitespace) { " }}" } else { " -}}\n" };
    format!("{top}{before}{{{{- {opening}{after}{body}{{{{ end -}}}}\n")
}

/// Whether each block that begins in the text ends in it, and no other does.
pub fn is_balanced(text: &str) -> bool {
    let mut depth = 0_usize;
    for action in actions(text) {
        match action.keyword() {
            "end" | "else" if depth == 0 => return false,
            "end" => depth -= 1,
            keyword => depth += usize::from(BLOCKS.contains(&keyword)),
        }
    }
    depth == 0
}

/// A string literal. Go reads JSON's escapes.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl<'a> Action<'a> {
    /// Empty for an action that prints or assigns.
    pub fn keyword(&self) -> &'a str {
        let first = self.words.first().map_or("", |word| word.text);
        if BLOCKS.contains(&first) || OTHER_KEYWORDS.contains(&first) { first } else { "" }
    }

    /// The span of some of its words.
    pub fn span_of(&self, words: Range<usize>) -> Range<usize> {
        self.words[words.start].start..self.words[words.end - 1].span().end
    }

    /// The position after the last argument of the function at `index`.
    pub fn end_of_call(&self, index: usize) -> usize {
        self.end_before(index, &["|", ")"])
    }

    /// The words of the innermost pipeline that holds the one at `index`.
    pub fn pipeline_around(&self, index: usize) -> Range<usize> {
        let (mut start, mut depth) = (index, 0);
        while start > 0 {
            match self.words[start - 1].text {
                "(" | ":=" | "=" if depth == 0 => break,
                "(" => depth -= 1,
                ")" => depth += 1,
                _ => {}
            }
            start -= 1;
        }
        start..self.end_before(index, &[")"])
    }

    fn end_before(&self, index: usize, signs: &[&str]) -> usize {
        let mut depth = 0;
        for (position, word) in self.words.iter().enumerate().skip(index) {
            match word.text {
                sign if depth == 0 && position > index && signs.contains(&sign) => return position,
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
        }
        self.words.len()
    }
}

impl<'a> Word<'a> {
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// Whether it reads this field of the root object, as `.Release.Name` and `$root.Release.Name` do.
    pub fn reads(&self, field: &str) -> bool {
        self.text.starts_with(['.', '$']) && self.text.ends_with(field) && !self.text.contains(".Values.")
    }

    /// The keys of the chart's value that it reads.
    pub fn value_path(&self) -> Option<Vec<&'a str>> {
        let (_, path) = self.text.split_once(".Values.").filter(|_| self.text.starts_with(['.', '$']))?;
        Some(path.split('.').collect())
    }
}

/// The words of the action whose braces end at `start`, and the position after the action.
fn words_from(source: &str, start: usize) -> Option<(Vec<Word<'_>>, usize)> {
    let is_trimmed = source[start..].strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_whitespace));
    let (mut words, mut position) = (Vec::new(), start + usize::from(is_trimmed));
    loop {
        let rest = source[position..].trim_start();
        position = source.len() - rest.len();
        if let Some(closing) = ["}}", "-}}"].iter().find(|closing| rest.starts_with(**closing)) {
            return Some((words, position + closing.len()));
        }
        if rest.starts_with("/*") {
            position += rest.find("*/")? + 2;
            continue;
        }
        let length = length_of_word(rest)?;
        words.push(Word { start: position, text: &rest[..length] });
        position += length;
    }
}

fn length_of_word(text: &str) -> Option<usize> {
    let is_sign = |character: char| "()|,=:}".contains(character);
    match text.chars().next()? {
        quote @ ('"' | '\'' | '`') => {
            let mut is_escaped = false;
            let end = text[1..].find(|character| {
                let is_end = character == quote && !is_escaped;
                is_escaped = character == '\\' && quote != '`' && !is_escaped;
                is_end
            });
            Some(end? + 2)
        }
        ':' if text.starts_with(":=") => Some(2),
        first if is_sign(first) => Some(1),
        _ => text.find(|character: char| character.is_whitespace() || is_sign(character)),
    }
}
