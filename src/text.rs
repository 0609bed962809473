//! Text that comes from users, on its way in and out.

use std::borrow::Cow;
use std::fmt::Write;

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces. `None` for anything else.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    (!had_errors).then_some(text)
}

/// Escapes what a terminal would obey or what would reorder a line, line breaks included.
pub fn printable(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            output.extend(character.escape_default());
        } else {
            output.push(character);
        }
    }
    output
}

/// The same JSON, with an escape for each such character that JSON allows as it is.
pub fn printable_json(json: &str) -> String {
    let mut output = String::with_capacity(json.len());
    for character in json.chars() {
        if character > '~' && is_unprintable(character) {
            let _ = write!(output, "\\u{:04x}", u32::from(character));
        } else {
            output.push(character);
        }
    }
    output
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One word for a shell, whatever is in it.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&printable(text)).map(Cow::into_owned).unwrap_or_default()
}

/// The start of a text, up to this many bytes.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The first few of a list that may be long.
pub fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// An error and its causes, on one line.
pub fn explain(error: &anyhow::Error) -> String {
    let mut message = String::new();
    for cause in error.chain() {
        // kube would add a dump of the whole Status.
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            return message + status.message.trim();
        }
        // A parser's further lines quote its input, which in a kubeconfig may be a token or a key.
        let words = cause.to_string().lines().next().unwrap_or_default().to_owned();
        // Some libraries repeat a cause's words in their own.
        if !message.contains(&words) {
            message += &(words + ": ");
        }
    }
    message.trim_end_matches(": ").to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn printable_json_means_the_same(text in "[a\\\\\"\n\u{7f}\u{9b}\u{202e}\u{2066}é😀]{0,12}") {
            let json = printable_json(&serde_json::to_string(&text).unwrap());
            prop_assert_eq!(&printable(&json), &json);
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
