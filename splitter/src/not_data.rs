//! Recognises files that lie among the data but are not data: what Hadoop and Spark leave behind, and indexes of other
//! files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::format::extension;

const LEFTOVERS: [&str; 5] = ["_temporary", "_logs", "_metadata", "_common_metadata", "_spark_metadata"];

/// Extensions of indexes and checksums that are added to the data file's whole name, as in `g.fa.fai`.
const ADDED_EXTENSIONS: [&str; 28] = [
    "fai", "gzi", "fxi", "bai", "crai", "csi", "tbi", "idx", "index", "dict", "amb", "ann", "bwt", "pac",
    "sa", "mmi", "nhr", "nin", "nsq", "ndb", "phr", "pin", "psq", "pdb", "crc", "md5", "sha1", "sha256",
];
/// Extensions of indexes that may replace the data file's extension, as in `g.dict` for `g.fa`. Each comes with the
/// extensions that it may replace.
const REPLACING_EXTENSIONS: [(&str, &[&str]); 4] = [
    ("bai", &["bam"]),
    ("crai", &["cram"]),
    ("dict", &["fa", "fasta", "fna"]),
    ("mmi", &["fa", "fasta", "fna"]),
];

pub fn is_leftover(name: &OsStr) -> bool {
    let name = name.as_bytes();
    LEFTOVERS.iter().any(|leftover| leftover.as_bytes() == name)
        || name.starts_with(b"_started_")
        || name.starts_with(b"_committed_")
        || name.ends_with(b"._COPYING_")
        || name.ends_with(b"_$folder$")
}

/// Whether `path` is an index of another file in `all`. An index without its data file does not count, since it must be
/// what the user wants to read.
pub fn is_index(path: &Path, all: &HashSet<PathBuf>) -> bool {
    let own = extension(path);
    let replaced =
        REPLACING_EXTENSIONS.into_iter().filter(|(index, _)| *index == own).flat_map(|(_, data)| data);
    ADDED_EXTENSIONS.contains(&own.as_str())
        && [""].iter().chain(replaced).any(|extension| all.contains(&path.with_extension(extension)))
}
