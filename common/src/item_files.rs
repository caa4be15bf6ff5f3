//! The files that a single unit names, such as an item of `each` that is a path.

use serde::{Deserialize, Serialize};

use crate::text::OsText;

/// A word that may be the path of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct ItemFile {
    pub path: OsText,
    /// Whether to look inside the path if it is a folder. That is only done for a path that belongs to this item
    /// alone, because a folder that many items share would be walked once for each.
    pub may_be_folder: bool,
}

/// Two checksums: one of a file's path, and one of its size and times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStamp(pub u64, pub u64);
