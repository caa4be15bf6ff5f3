//! The files that a single unit names, such as an item of `each` that is a path.

use serde::{Deserialize, Serialize};

use crate::text::OsText;

/// A word that may be the path of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct ItemFile {
    pub path: OsText,
    /// Whether a folder of this name is the item's own. One that many items share would be walked for each of them.
    pub may_be_folder: bool,
}

/// A checksum of a file's path, and one of its size and times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStamp(pub u64, pub u64);
