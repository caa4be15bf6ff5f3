//! Where the results of two runs first differ, in words.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use marla_common::text::grouped;
use marla_common::{IoContext, Result};
use marla_storage::fs;

use super::RunFolder;
use crate::outputs::files_in;

/// A longer line is compared in parts of this length.
const LONGEST_PART: u64 = 1 << 20;
/// How many characters of a line are shown, on each side of the first that differs.
const CONTEXT: usize = 40;

pub fn first_difference(clean: &Path, other: &Path) -> Result<Option<String>> {
    // Other nodes have written these files since this process last looked at a name.
    fs::forget_names();
    let (expected, found) = (files_in(clean)?, files_in(other)?);
    if let Some(name) = expected.symmetric_difference(&found).next() {
        let what = if found.contains(name) { "is new" } else { "is missing" };
        return Ok(Some(format!("{} {what}", name_of(name))));
    }
    for name in &expected {
        let (clean, other) = (clean.join(name), other.join(name));
        let difference = match (clean.read_link().ok(), other.read_link().ok()) {
            (None, None) => between_files(&clean, &other).doing("compare", &other)?,
            (one, another) => (one != another).then(|| "the link leads elsewhere".into()),
        };
        if let Some(difference) = difference {
            return Ok(Some(format!("{}, {difference}", name_of(name))));
        }
    }
    Ok(None)
}

/// As the user would call it.
fn name_of(path: &Path) -> String {
    PathBuf::from_iter(path.iter().skip_while(|part| *part == RunFolder::STEP)).display().to_string()
}

fn between_files(clean: &Path, other: &Path) -> io::Result<Option<String>> {
    let mut files = [BufReader::new(File::open(clean)?), BufReader::new(File::open(other)?)];
    let (mut parts, mut line, mut offset) = ([Vec::new(), Vec::new()], 1, 0);
    loop {
        for (file, part) in files.iter_mut().zip(&mut parts) {
            part.clear();
            file.take(LONGEST_PART).read_until(b'\n', part)?;
        }
        let [expected, found] = &parts;
        if expected != found {
            let same = expected.iter().zip(found).take_while(|(one, another)| one == another).count();
            return Ok(Some(match excerpt(found, same).zip(excerpt(expected, same)) {
                Some((found, expected)) => format!("line {}: {found} in place of {expected}", grouped(line)),
                None => format!("from byte {}", grouped(offset + same as u64 + 1)),
            }));
        } else if expected.is_empty() {
            return Ok(None);
        }
        line += u64::from(expected.ends_with(b"\n"));
        offset += expected.len() as u64;
    }
}

/// The line around the byte at `place`, unless it is no text.
fn excerpt(line: &[u8], place: usize) -> Option<String> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'))?;
    if text.is_empty() {
        return Some("the end of the file".into());
    }
    let skipped = text.char_indices().take_while(|(at, _)| *at < place).count().saturating_sub(CONTEXT);
    Some(format!(
        "{:?}",
        String::from_iter(text.trim_end_matches('\n').chars().skip(skipped).take(2 * CONTEXT))
    ))
}
