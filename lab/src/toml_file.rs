//! Reads a TOML file in any way that people save it, and keeps its text so that errors can name a line.

use std::path::Path;

use marla_common::text::shown;
use marla_common::{Error, Result};
use marla_storage::fs::Limit;
use serde::de::DeserializeOwned;
use toml::Value;

pub struct TomlFile {
    name: String,
    text: String,
}

/// A value as it would be typed on a command line.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Names a character that word processors, web pages or other encodings put in place of TOML's own, and gives the
/// fix.
fn lookalike(character: char) -> Option<(&'static str, &'static str)> {
    Some(match character {
        '\0' => ("a NUL byte, as in UTF-16 without a byte order mark", "save it as UTF-8"),
        '\u{a0}' | '\u{202f}' | '\u{2007}' => ("a no-break space", "type a plain space in its place"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "type the line again")
        }
        '‘' | '’' | '“' | '”' | '„' => ("a curly quote", "type a straight one, \", in its place"),
        '`' => ("a backtick, as around code in Markdown", "remove it"),
        '–' | '—' | '−' => ("a long dash", "type a plain - in its place"),
        _ if character.is_whitespace() && !character.is_ascii() => {
            ("an unusual space", "type a plain space in its place")
        }
        _ => return None,
    })
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = shown(path);
        let text = String::from_utf8(Limit::SETTINGS.read_text(path)?)
            .map_err(|_| Error::invalid(format!("{name} is not UTF-8 text")).hint("save it as UTF-8"))?;
        Ok(Self { text: text.replace("\r\n", "\n").replace('\r', "\n"), name })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn place(&self, offset: usize) -> String {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}", self.name)
    }

    /// Puts the file's name, and the line that holds `offset`, in front of the error.
    pub fn blame(&self, offset: usize, error: Error) -> Error {
        error.at(self.place(offset))
    }

    pub fn error_at(&self, offset: usize, message: &str) -> Error {
        self.blame(offset, Error::invalid(message))
    }

    /// If the line has a character that only looks right, the error names it, since the parser's own message would be
    /// puzzling.
    pub fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let start = self.text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let is_broken = self.text.parse::<toml::Table>().is_err();
        match line.chars().find_map(lookalike).filter(|_| is_broken) {
            Some((what, fix)) => {
                self.error_at(offset, &format!("{}; the line has {what}", error.message())).hint(fix)
            }
            None => self.error_at(offset, error.message()),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| self.syntax_error(&error))
    }
}
