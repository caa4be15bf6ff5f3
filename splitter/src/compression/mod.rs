//! The compressions that marla unpacks, and how a file shows which it has.

mod members;

use std::io::Read;
use std::path::Path;

use marla_common::{Error, Result};
use marla_storage::input::ReadAt;
use serde::{Deserialize, Serialize};

use crate::format::extension;
pub use members::Members;

/// The empty block that ends every BGZF file, without its trailing zeros.
const BGZF_END: &[u8] = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    /// Hadoop's `.deflate`, which has no signature to speak of.
    Zlib,
}

impl Compression {
    pub fn of_name(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "gz" | "gzip" | "bgz" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "bz2" | "bzip2" => Some(Self::Bzip2),
            "xz" => Some(Self::Xz),
            "deflate" => Some(Self::Zlib),
            _ => None,
        }
    }

    pub fn of_start(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, ..]
            | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }

    /// The signatures by which a member can be found, each with its offset from the member's start. `None` if this
    /// compression has none.
    pub fn member_marks(self) -> Option<&'static [(&'static [u8], usize)]> {
        match self {
            Self::Gzip => Some(&[(b"\x1f\x8b\x08", 0)]),
            Self::Zstd => Some(&[(b"\x28\xb5\x2f\xfd", 0), (b"\x2a\x4d\x18", 1)]),
            Self::Bzip2 => Some(&[(b"BZh", 0)]),
            Self::Xz => Some(&[(b"\xfd7zXZ\0", 0)]),
            Self::Zlib => None,
        }
    }

    /// `name` is for the message if the data is damaged.
    pub fn unpack(self, packed: impl Read + 'static, name: String) -> Members {
        Members::new(self, Box::new(packed), name)
    }
}

pub fn damaged(name: &str, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{name} is damaged or cut short: {why}")).hint("copy or compress it again")
}

/// Refuses a BGZF file that lacks its end marker. A file that was cut short between two blocks is still valid gzip, so
/// nothing else would show the loss.
pub fn check_bgzf_end(start: &[u8], packed: &dyn ReadAt, name: &str) -> Result<()> {
    if !start.starts_with(&BGZF_END[..4]) || start.get(12..16) != Some(&BGZF_END[12..16]) {
        return Ok(());
    }
    let mut tail = vec![0; packed.size().min(64 << 10) as usize];
    packed.read_exact_at(&mut tail, packed.size() - packed.size().min(64 << 10))?;
    let end = tail.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    if tail[..end].ends_with(BGZF_END) {
        Ok(())
    } else {
        Err(damaged(name, "it lacks the end marker of BGZF"))
    }
}
