//! Keeps users' text from steering a terminal.

/// Control characters, and those that turn the direction of the text after them.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters. Keeps line ends and tabs.
pub fn printable(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => plain.push(character),
            _ if steers(character) => plain.extend(character.escape_default()),
            _ => plain.push(character),
        }
    }
    plain
}

/// JSON escapes only the first 32 control characters by itself.
pub fn printable_json(json: String) -> String {
    let escapes = |character: char| character >= '\x7f' && steers(character);
    if !json.contains(escapes) {
        return json;
    }
    let mut plain = String::with_capacity(json.len());
    for character in json.chars() {
        match escapes(character) {
            true => plain += &format!("\\u{:04x}", u32::from(character)),
            false => plain.push(character),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_become_text() {
        assert_eq!(printable("a\x1b[2Jb\r\n"), "a\\u{1b}[2Jb\\r\n");
        assert_eq!(printable("\u{9b}\u{202e}é"), "\\u{9b}\\u{202e}é");
    }
}
