//! Just enough of `sh` to tell one plain command from anything more, and to see which programs a script starts.

use std::ops::Range;

use super::environment::is_hidden;
use super::image::basename;

/// How a shell was called.
pub enum Call {
    /// With `-c`: the index of the script among the words.
    Inline {
        script: usize,
        reads_profile: bool,
    },
    File,
    Interactive,
}

/// `None` when the program is no shell.
pub fn call(words: &[String]) -> Option<Call> {
    if !["sh", "ash", "bash", "dash", "ksh", "zsh"].contains(&basename(words.first()?)) {
        return None;
    }
    let (mut inline, mut reads_profile, mut index) = (false, false, 1);
    while let Some(options) = words.get(index).and_then(|word| word.strip_prefix(['-', '+'])) {
        let letters = if options.starts_with('-') { "" } else { options };
        inline |= letters.contains('c');
        reads_profile |= letters.contains(['l', 'i']) || options == "-login";
        index += if letters.contains(['o', 'O']) { 2 } else { 1 };
    }
    Some(match words.get(index) {
        None => Call::Interactive,
        Some(_) if inline => Call::Inline { script: index, reads_profile },
        Some(_) => Call::File,
    })
}

#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Command>,
    /// One command, with no operator, redirection, substitution or pattern.
    pub is_plain: bool,
}

#[derive(Debug, Default)]
pub struct Command {
    /// The `NAME=value` words before the program.
    pub assignments: Vec<(String, String)>,
    /// The program and its arguments, unquoted.
    pub words: Vec<String>,
    /// Where each of `words` stands in the script.
    pub spans: Vec<Range<usize>>,
}

/// Finds the bounds of commands and words, which no library reports. Unquoting is left to `shlex`.
pub fn parse(source: &str) -> Script {
    let mut script = Script { commands: Vec::new(), is_plain: !is_hidden(source) };
    let mut command = Command::default();
    let (mut start, mut quote) = (None, None);
    let mut characters = source.char_indices().chain([(source.len(), '\n')]).peekable();
    while let Some((offset, character)) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => {
                let escaped = characters.next();
                script.is_plain &= characters.peek().is_some();
                if !matches!(escaped, Some((_, '\n'))) {
                    start.get_or_insert(offset);
                }
            }
            (Some('"'), '$' | '`') => script.is_plain = false,
            (Some(_), _) => {}
            (None, '#') if start.is_none() => while characters.next_if(|(_, next)| *next != '\n').is_some() {},
            (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '`' | '<' | '>') => {
                if let Some(start) = start.take() {
                    script.is_plain &= command.push(source, start..offset);
                }
                script.is_plain &= character.is_whitespace();
                // In `2>&1` the ampersand starts no command.
                let redirects = matches!(character, '<' | '>');
                characters.next_if(|(_, next)| redirects && *next == '&');
                if !redirects && !matches!(character, ' ' | '\t') {
                    script.finish(&mut command);
                }
            }
            (None, _) => {
                start.get_or_insert(offset);
                quote = matches!(character, '\'' | '"').then_some(character);
                script.is_plain &= !"$*?[{~\r".contains(character);
            }
        }
    }
    script.finish(&mut command);
    script.is_plain &= quote.is_none() && script.commands.len() == 1;
    script
}

impl Script {
    fn finish(&mut self, command: &mut Command) {
        if !command.words.is_empty() || !command.assignments.is_empty() {
            self.commands.push(std::mem::take(command));
        }
    }
}

impl Command {
    /// Adds a word, and returns whether the command is still plain.
    fn push(&mut self, source: &str, span: Range<usize>) -> bool {
        let written = &source[span.clone()];
        let Some(word) = shlex::split(written).and_then(|mut words| words.pop()) else { return false };
        if self.words.is_empty() {
            if written == "exec" {
                return true;
            }
            if ["if", "then", "elif", "else", "while", "until", "do", "!", "{", "time"].contains(&written) {
                return false;
            }
            let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            if written.split_once('=').is_some_and(|(name, _)| is_name(name))
                && let Some((name, value)) = word.split_once('=')
            {
                self.assignments.push((name.to_owned(), value.to_owned()));
                return true;
            }
        }
        self.words.push(word);
        self.spans.push(span);
        true
    }
}
