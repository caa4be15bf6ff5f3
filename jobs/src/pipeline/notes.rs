//! Small files in scratch, in which the master notes what it has worked out from pieces that may later be released.

use std::path::Path;

use marla_common::text::shown;
use marla_common::{Error, Result, checksum};
use marla_storage::fs;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A note is a checksum and its content.
pub fn write(path: &Path, content: &[u8], sync: bool) -> Result<()> {
    fs::replace(path, &[&checksum(0, content).to_le_bytes(), content].concat(), sync)
}

fn content_of(note: Vec<u8>) -> Option<Vec<u8>> {
    let (sum, content) = note.split_first_chunk()?;
    (u64::from_le_bytes(*sum) == checksum(0, content)).then(|| content.to_vec())
}

/// A damaged note counts as none, and what it held is worked out again.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    Ok(fs::read_if_present(path)?.and_then(content_of))
}

/// For a note that the master is known to have written.
pub fn read_expected(path: &Path) -> Result<Vec<u8>> {
    content_of(fs::read_expected(path)?).ok_or_else(|| Error::failed(format!("{} is damaged", shown(path))))
}

pub fn write_value(path: &Path, value: &impl Serialize, sync: bool) -> Result<()> {
    write(path, &serde_json::to_vec(value).expect("marla's stored types have string keys"), sync)
}

pub fn read_value<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Ok(read(path)?.and_then(|content| serde_json::from_slice(&content).ok()))
}
