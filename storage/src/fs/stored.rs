//! marla's stored JSON formats, each of which carries a version.

use std::path::Path;

use marla_common::text::{printable_json, shown};
use marla_common::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Parses one of marla's stored JSON formats, refusing a `version` later than `newest`.
pub fn parse_stored<T: DeserializeOwned>(path: &Path, bytes: &[u8], newest: u32) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error| Error::failed(format!("{} is damaged or is not marla's: {error}", shown(path)));
    let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > newest {
        return Err(Error::later_format(shown(path), version, newest));
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string_pretty(value).expect("marla's stored types have string keys");
    (printable_json(json) + "\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_version_is_refused() {
        let error = parse_stored::<serde_json::Value>(Path::new("f"), br#"{"version": 2}"#, 1).unwrap_err();
        assert!(error.message.contains("version 2"), "{error}");
    }
}
