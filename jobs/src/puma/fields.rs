//! The parts of lines that several jobs read and write.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use marla_common::text::OsText;

use crate::api::{Output, Result, Values};

/// The line without a byte order mark and outer whitespace; `None` if that leaves nothing.
pub fn content(line: &[u8]) -> Result<Option<&[u8]>> {
    let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii();
    // In a file whose lines end in a lone CR, many records would be mistaken for one.
    if memchr::memchr(b'\r', line).is_some() {
        return Err("it holds a CR; lines must end with LF or CRLF".into());
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

pub fn split_first(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}

pub fn split_last(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memrchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}

pub fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The name by which outputs call an input file. It is the file's base name, unless two inputs share one. Then `root`
/// is the folder that holds all inputs, and the name is the path from there.
pub fn document<'a>(path: &'a Path, root: Option<&OsText>) -> Result<&'a [u8]> {
    let name = root.and_then(|root| path.strip_prefix(root).ok()).map(Path::as_os_str).or(path.file_name());
    let name = name.unwrap_or_default().as_bytes();
    if name.contains(&b'\n') {
        Err("a document's name cannot hold a line end; rename the file".into())
    } else {
        Ok(name)
    }
}

/// Encodes a count and a text so that the bytes sort by falling count, and then by the text.
pub fn by_falling(count: u64, text: &[u8]) -> Vec<u8> {
    [&(!count).to_be_bytes(), text].concat()
}

/// Decodes what `by_falling` has encoded.
pub fn count_and_text(bytes: &[u8]) -> Result<(u64, &[u8])> {
    let (count, text) = bytes.split_first_chunk().ok_or("a value is cut short")?;
    Ok((!u64::from_be_bytes(*count), text))
}

/// The reduce of every job that counts: the key, a tab, and how often it was emitted.
pub fn write_count(key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
    out.write(key);
    writeln!(out, "\t{}", values.count());
    Ok(())
}

pub fn write_line(parts: &[&[u8]], out: &mut Output<'_>) {
    parts.iter().for_each(|part| out.write(part));
    out.write(b"\n");
}
