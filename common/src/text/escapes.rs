//! Keeps text that comes from users or their programs from sending commands to a terminal.

/// Whether a terminal would obey the character: a control character, or one that changes the direction of the text.
fn controls_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters. Keeps line ends and tabs.
pub fn printable(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => plain.push(character),
            _ if controls_terminal(character) => plain.extend(character.escape_default()),
            _ => plain.push(character),
        }
    }
    plain
}

/// Escapes such characters in JSON text. JSON by itself escapes only the first 32 control characters.
pub fn printable_json(json: String) -> String {
    let escapes = |character: char| character >= '\x7f' && controls_terminal(character);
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
