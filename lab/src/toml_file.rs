//! A TOML file as people save it, with its text for finding lines.

use std::path::Path;

use marla_common::text::shown;
use marla_common::{Error, IoContext, Result};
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

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, bytes) = (shown(path), std::fs::read(path).doing("read", path)?);
        let not_utf8 = || {
            let encoding = if bytes.contains(&0) { "UTF-16" } else { "another encoding" };
            Error::invalid(format!("{name} is not UTF-8 text; it may be in {encoding}"))
                .hint("save it as UTF-8")
        };
        let text =
            std::str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(not_utf8)?;
        Ok(Self { text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"), name })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn place(&self, offset: usize) -> String {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}", self.name)
    }

    /// Says that the error arose from what the file has at `offset`.
    pub fn blame(&self, offset: usize, error: Error) -> Error {
        error.at(self.place(offset))
    }

    pub fn error_at(&self, offset: usize, message: &str) -> Error {
        self.blame(offset, Error::invalid(message))
    }

    pub fn syntax_error(&self, error: &toml::de::Error) -> Error {
        self.error_at(error.span().map_or(0, |span| span.start), error.message())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| self.syntax_error(&error))
    }
}
