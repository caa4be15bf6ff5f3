//! What a line that a program has printed looks like, for telling a header from a result.

/// Whether it starts as comments and headers do in the usual formats.
pub fn is_marked(line: &[u8]) -> bool {
    matches!(line, [b'#' | b'@' | b'%', ..])
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| byte.is_ascii_whitespace() || b",;|:=\"".contains(byte)).filter(|word| !word.is_empty())
}

pub fn has_number(line: &[u8]) -> bool {
    let is_number = |text: &str| text.contains(char::is_numeric) && text.parse::<f64>().is_ok();
    words(line).any(|word| std::str::from_utf8(word).is_ok_and(is_number))
}
