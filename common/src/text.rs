//! Text that comes from users or goes to them: names that need not be UTF-8, sizes, times and counts.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A path or argument that survives JSON whatever its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct OsText(pub OsString);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Stored> for OsText {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Text(text) => Self(text.into()),
            Stored::Bytes(bytes) => Self(OsString::from_vec(bytes)),
        }
    }
}

impl From<OsText> for Stored {
    fn from(text: OsText) -> Self {
        text.0.into_string().map_or_else(|raw| Stored::Bytes(raw.into_vec()), Stored::Text)
    }
}

impl OsText {
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl std::ops::Deref for OsText {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl AsRef<Path> for OsText {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl std::fmt::Display for OsText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&shown(self))
    }
}

/// A path for a message: relative to the current folder if it lies inside it.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    let inside = here.and_then(|here| path.strip_prefix(here).ok().filter(|rest| *rest != Path::new("")));
    inside.unwrap_or(path).display().to_string()
}

/// Control characters, and those that turn the direction of the text after them.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, so that users' text cannot steer a terminal. Keeps line ends and tabs.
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

/// `500,000`
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 task`, `12 tasks`
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `2.2 GB`
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// `0.25 s`, `3 min 20 s`
pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.2} s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// `time`, for the seconds of a report.
pub fn seconds(seconds: f64) -> String {
    time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 < 1 << 60 => Ok(size.0),
        _ => Err(format!("`{text}` is not a size; write 4096, 64KiB or 256MB")),
    }
}

/// A bare number is seconds. Times are bounded so that sums of them cannot overflow.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|time| *time <= TEN_YEARS);
    time.ok_or_else(|| format!("`{text}` is not a time; write 500ms, 30s, 5m or 2h"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_not_utf8_survive_json() {
        for bytes in [&b"plain"[..], b"caf\xe9", b""] {
            let name = OsText::new(OsStr::from_bytes(bytes));
            assert_eq!(serde_json::from_str::<OsText>(&serde_json::to_string(&name).unwrap()).unwrap(), name);
        }
    }

    #[test]
    fn quantities_read_and_print() {
        assert_eq!([grouped(0), grouped(999), grouped(2_250_000)], ["0", "999", "2,250,000"]);
        assert_eq!(
            [parse_size("64KiB"), parse_size("2MB"), parse_size("7")],
            [Ok(65536), Ok(2_000_000), Ok(7)]
        );
        for text in ["1.5s", "1.5", "1500ms"] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(1500)));
        }
        for text in ["", "-1", "soon", "1e30", "nan"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn terminal_escapes_become_text() {
        assert_eq!(printable("a\x1b[2Jb\r\n"), "a\\u{1b}[2Jb\\r\n");
        assert_eq!(printable("\u{9b}\u{202e}é"), "\\u{9b}\\u{202e}é");
    }
}
