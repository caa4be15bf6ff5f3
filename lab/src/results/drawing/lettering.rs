//! Fits text into its room. The reader's font is not known, so widths are generous guesses.

/// The height of a line of labels.
pub const LINE: i32 = 15;

/// Replaces control characters, which XML does not allow. The backend escapes the rest.
pub fn legible(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() || ('\u{fffe}'..='\u{ffff}').contains(&character),
        " ",
    )
}

fn width_of_character(character: char) -> i32 {
    match character {
        ' ' | '.' | ',' | ':' | ';' | 'i' | 'j' | 'l' => 4,
        'f' | 'r' | 't' | '(' | ')' | '-' | '/' => 5,
        'm' | 'w' | 'M' | 'W' | '@' | '%' | '\u{1100}'.. => 12,
        'a'..='z' | '0'..='9' => 8,
        _ => 9,
    }
}

pub fn width_of(text: &str) -> i32 {
    text.chars().map(width_of_character).sum()
}

/// The bytes of as many characters as fit.
fn fitting(characters: impl Iterator<Item = char>, mut room: i32) -> usize {
    let fits = |&character: &char| {
        room -= width_of_character(character);
        room >= 0
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

/// Leaves out the middle, since labels often differ only in their ends.
pub fn shortened(text: &str, room: i32) -> String {
    if width_of(text) <= room {
        return text.to_owned();
    }
    let half = (room - width_of("…")) / 2;
    let (start, end) = (fitting(text.chars(), half), fitting(text.chars().rev(), half));
    format!("{}…{}", &text[..start], &text[text.len() - end..])
}

/// Breaks lines between words, or where there are none, anywhere. The last line is shortened.
pub fn wrapped(mut text: &str, room: i32, most_lines: usize) -> Vec<String> {
    let mut lines = Vec::new();
    while lines.len() + 1 < most_lines && width_of(text) > room {
        let fits = fitting(text.chars(), room);
        let end = if text[fits..].starts_with(' ') { fits } else { text[..fits].rfind(' ').unwrap_or(fits) };
        lines.push(text[..end].to_owned());
        text = text[end..].trim_start();
    }
    lines.extend((!text.is_empty()).then(|| shortened(text, room)));
    lines
}

pub fn height_of(lines: &[String]) -> i32 {
    lines.len() as i32 * LINE
}
