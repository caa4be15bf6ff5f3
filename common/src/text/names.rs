//! Paths and arguments, which need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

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
}
