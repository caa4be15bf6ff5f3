//! The items of a list.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use marla_common::text::grouped;
use marla_common::{Error, IoContext, Result, Unit};
use marla_storage::fs::Limit;
use marla_storage::input::InputFile;

const LIMIT: Limit = Limit { bytes: 512 << 20, kind: "a list" };
/// The master keeps a few dozen bytes for each item, so their number is limited.
const MOST_ITEMS: usize = 20_000_000;
const FOR_DATA: &str = "a list has one item on each line; for data, use marla run stream";
/// What messages call a list that is no file.
pub const PIPED: &str = "the list";

/// Linux's limit on one argument, less room for the name of a variable.
const LONGEST_ITEM: usize = (128 << 10) - 64;

#[derive(Default)]
pub struct List {
    text: Vec<u8>,
    items: Vec<Range<u32>>,
}

/// White space at either end belongs to the item, but is seldom meant, and cannot be seen.
pub fn has_outer_space(item: &str) -> bool {
    item.trim() != item
}

/// Whether only this process can read the list: it is standard input, a pipe, or a name for one of marla's descriptors.
pub fn is_piped(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|start| path.starts_with(start));
    path == Path::new("-")
        || is_descriptor
        || path.metadata().is_ok_and(|meta| !meta.is_file() && !meta.is_dir())
}

/// Where the master leaves a piped list for the workers.
pub fn copy_in(scratch: &Path) -> PathBuf {
    scratch.join("list")
}

impl List {
    pub fn read(file: &InputFile) -> Result<Self> {
        let text = LIMIT.read_expected_text(&file.path).map_err(|error| error.hint(FOR_DATA))?;
        file.ensure_unchanged()?;
        Self::of(text, &file.path.to_string())
    }

    pub fn read_piped(path: &Path) -> Result<Self> {
        let stdin = || std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let source = if path == Path::new("-") { stdin() } else { File::open(path) }.doing("read", path)?;
        Self::of(LIMIT.text_of(source, PIPED.as_ref()).map_err(|error| error.hint(FOR_DATA))?, PIPED)
    }

    /// The CR of any line end, and blank lines, are not items. Other spaces belong to their item.
    pub fn of(text: Vec<u8>, name: &str) -> Result<Self> {
        let (mut items, mut start) = (Vec::new(), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', &text).chain([text.len()]) {
            let item = &text[start..end];
            if item.contains(&0) || item.len() > LONGEST_ITEM {
                let line = memchr::memchr_iter(b'\n', &text[..start]).count() + 1;
                let why = if item.contains(&0) { "holds a NUL byte" } else { "is longer than 128 KiB" };
                return Err(Error::invalid(format!("line {line} of {name} {why}, which no argument can"))
                    .hint("a list has one item on each line; save it as UTF-8, or as UTF-16 with a byte order mark"));
            }
            items.extend((!item.trim_ascii().is_empty()).then_some(start as u32..end as u32));
            if items.len() > MOST_ITEMS {
                let most = grouped(MOST_ITEMS as u64);
                return Err(Error::invalid(format!(
                    "{name} has more than {most} items, the limit for a list"
                ))
                .hint(FOR_DATA));
            }
            start = end + 1;
        }
        Ok(Self { text, items })
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn checksum(&self) -> u64 {
        marla_common::checksum(0, &self.text)
    }

    pub fn count(&self) -> u64 {
        self.items.len() as u64
    }

    pub fn item(&self, unit: Unit) -> &[u8] {
        let Range { start, end } = self.items[unit as usize];
        &self.text[start as usize..end as usize]
    }
}
