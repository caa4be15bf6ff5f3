//! The items of a list.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;

use marla_common::text::grouped;
use marla_common::{Error, IoContext, Result};
use marla_storage::fs::Limit;
use marla_storage::input::InputFile;
use serde::{Deserialize, Serialize};

const LIMIT: Limit = Limit { bytes: 512 << 20, kind: "a list" };
/// The master keeps a few dozen bytes for each item, so their number is limited.
pub const MOST_ITEMS: usize = 20_000_000;
const FOR_DATA: &str = "a list has one item on each line; for data, use marla run stream";
/// What messages call a list that is no file.
pub const PIPED: &str = "the list";

/// Linux's limit on one argument, less room for the name of a variable.
pub const LONGEST_ITEM: usize = (128 << 10) - 64;

/// What ends each item of a list.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    #[default]
    Line,
    /// As `find -print0` writes.
    Nul,
}

#[derive(Default)]
pub struct List {
    ending: Ending,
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

/// The text of a pipe, or of standard input for `-`.
pub fn read_piped(path: &Path, name: &str, limit: Limit) -> Result<Vec<u8>> {
    let stdin = || std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let source = if path == Path::new("-") { stdin() } else { File::open(path) }.doing("read", path)?;
    limit.text_of(source, name.as_ref())
}

/// The same for a list or a table, for a command that must hand it to several jobs.
pub fn read_piped_items(path: &Path) -> Result<Vec<u8>> {
    read_piped(path, PIPED, LIMIT)
}

fn no_argument(text: &[u8], item: Range<usize>, ending: Ending, name: &str) -> Error {
    let (noun, end) = if ending == Ending::Line { ("line", b'\n') } else { ("item", 0) };
    let number = memchr::memchr_iter(end, &text[..item.start]).count() + 1;
    let why = if text[item].contains(&0) { "holds a NUL byte" } else { "is longer than 128 KiB" };
    Error::invalid(format!("{noun} {number} of {name} {why}, which no argument can")).hint(
        "a list has one item on each line, or with -0 a NUL after each; save it as UTF-8, or as UTF-16 with a byte order mark",
    )
}

impl List {
    pub fn read(file: &InputFile, ending: Ending) -> Result<Self> {
        let text = LIMIT.read_expected_text(&file.path).map_err(|error| error.hint(FOR_DATA))?;
        file.ensure_unchanged()?;
        Self::of(text, ending, &file.path.to_string())
    }

    pub fn read_piped(path: &Path, ending: Ending) -> Result<Self> {
        Self::of(read_piped(path, PIPED, LIMIT).map_err(|error| error.hint(FOR_DATA))?, ending, PIPED)
    }

    /// The CR of any line end, and blank lines, are not items. Other spaces belong to their item.
    fn of(text: Vec<u8>, ending: Ending, name: &str) -> Result<Self> {
        let (first, second) = if ending == Ending::Line { (b'\n', b'\r') } else { (0, 0) };
        if ending == Ending::Nul && !text.contains(&0) && text.contains(&b'\n') {
            return Err(Error::invalid(format!(
                "{name} has lines and no NUL byte, so with -0 it would be one item"
            ))
            .hint("leave -0 out, or make the list with find -print0"));
        }
        let (mut items, mut start) = (Vec::new(), 0);
        for end in memchr::memchr2_iter(first, second, &text).chain([text.len()]) {
            let item = &text[start..end];
            if item.contains(&0) || item.len() > LONGEST_ITEM {
                return Err(no_argument(&text, start..end, ending, name));
            }
            let is_blank = if ending == Ending::Line { item.trim_ascii() } else { item }.is_empty();
            items.extend((!is_blank).then_some(start as u32..end as u32));
            if items.len() > MOST_ITEMS {
                let most = grouped(MOST_ITEMS as u64);
                return Err(Error::invalid(format!(
                    "{name} has more than {most} items, the limit for a list"
                ))
                .hint(FOR_DATA));
            }
            start = end + 1;
        }
        Ok(Self { ending, text, items })
    }

    /// Of values that marla has put together itself, each with a NUL after it. Empty ones count too.
    pub fn of_cells(text: Vec<u8>) -> Self {
        let mut start = 0;
        let cell = |end: usize| std::mem::replace(&mut start, end as u32 + 1)..end as u32;
        Self { ending: Ending::Nul, items: memchr::memchr_iter(0, &text).map(cell).collect(), text }
    }

    /// What `of_cells` reads.
    pub fn to_cells(&self) -> Vec<u8> {
        self.iter().flat_map(|item| item.iter().copied().chain([0])).collect()
    }

    pub fn checksum(&self) -> u64 {
        marla_common::checksum(u64::from(self.ending == Ending::Nul), &self.text)
    }

    pub fn count(&self) -> u64 {
        self.items.len() as u64
    }

    pub fn item(&self, place: u64) -> &[u8] {
        let Range { start, end } = self.items[place as usize];
        &self.text[start as usize..end as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count()).map(|place| self.item(place))
    }
}
