//! Prepares users' text for messages, so that it cannot drive a terminal.

/// Whether a terminal would act on this character, or reorder the line around it.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `text` on one line, with control characters spelt out as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Cuts `text` to `limit` bytes, and adds an ellipsis if there was more.
pub fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}

/// Quotes, shortens and escapes a value for a message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(&shortened(text, 120)))
}

/// Returns "; did you mean X?" if one of `known` is within two edits of `typed`, or starts it.
pub fn suggestion(typed: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    let typed = shortened(typed, 64).to_lowercase();
    let near = known.into_iter().filter_map(|name| {
        let (name, lower) = (name.as_ref(), name.as_ref().to_lowercase());
        let edits = strsim::osa_distance(&typed, &lower);
        (edits <= 2 || typed.starts_with(&lower)).then(|| (edits, name.to_owned()))
    });
    near.min()
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name}?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_spelt_out_and_letters_are_kept() {
        assert_eq!(
            printable("año\n\x1b[2J\u{9b}\u{202e}"),
            r"año\n\u{1b}[2J\u{9b}\u{202e}"
        );
    }

    #[test]
    fn shortening_never_splits_a_character() {
        assert_eq!(shortened("añb", 2), "a…");
        assert_eq!(shortened("añb", 4), "añb");
    }
}
