//! Small files that users name: lists, settings and reports. Each kind has a limit, since the name may be a slip.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use marla_common::text::{shown, size};
use marla_common::{Error, IoContext, Result};

#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: u64,
    /// The kind of file, as in "a list".
    pub kind: &'static str,
}

impl Limit {
    pub const SETTINGS: Self = Self { bytes: 4 << 20, kind: "a file of settings" };
    pub const STORED: Self = Self { bytes: 1 << 30, kind: "a report, rank file or placement" };

    fn check(self, bytes: u64, path: &Path) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let message =
            format!("{} is larger than {}, the limit for {}", shown(path), size(self.bytes), self.kind);
        Err(Error::invalid(message).hint("check that it is the file that you meant"))
    }

    /// A pipe or a device has no size, and is read until it passes the limit.
    fn read_from(self, source: impl Read, expected: u64, path: &Path) -> Result<Vec<u8>> {
        self.check(expected, path)?;
        let mut bytes = Vec::with_capacity(expected as usize + 1);
        source.take(self.bytes + 1).read_to_end(&mut bytes).doing("read", path)?;
        self.check(bytes.len() as u64, path).map(|()| bytes)
    }

    pub fn read(self, path: &Path) -> Result<Vec<u8>> {
        let file = File::open(path).doing("read", path)?;
        self.read_from(&file, file.metadata().doing("read", path)?.len(), path)
    }

    pub fn read_text(self, path: &Path) -> Result<Vec<u8>> {
        self.text_of(File::open(path).doing("read", path)?, path)
    }

    /// A byte order mark is dropped, and turns UTF-16 into UTF-8. Other bytes stay as they are.
    pub fn text_of(self, file: File, path: &Path) -> Result<Vec<u8>> {
        let expected = file.metadata().doing("read", path)?.len();
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        self.read_from(text, expected, path)
    }
}
