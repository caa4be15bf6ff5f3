//! Sends a program its input through a pipe, without ever blocking on it.

use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;

use marla_common::{IoContext, Result};
use marla_storage::fs::{self, Call, SharedFile};
use marla_storage::{timing, usage};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, splice};

pub const BUFFER: usize = 256 << 10;

pub struct Stdin<'a> {
    pub bytes: &'a mut dyn Read,
    /// The same bytes as a range of a file, if they are one. The kernel can then splice them into the pipe without a
    /// copy.
    pub stretch: Option<(&'a SharedFile, Range<u64>)>,
}

impl<'a> Stdin<'a> {
    pub fn of(bytes: &'a mut dyn Read) -> Self {
        Self { bytes, stretch: None }
    }
}

pub struct Feeder<'a> {
    pub pipe: OwnedFd,
    input: Stdin<'a>,
    spliced: u64,
    buffer: Vec<u8>,
    unsent: Range<usize>,
}

impl<'a> Feeder<'a> {
    pub fn new(pipe: OwnedFd, input: Stdin<'a>) -> Self {
        Self { pipe, input, spliced: 0, buffer: Vec::new(), unsent: 0..0 }
    }

    /// Sends as much as the pipe takes. Returns false once all has been sent, or the program has closed its stdin,
    /// which is no error.
    pub fn send(&mut self) -> Result<bool> {
        let Some((file, range)) = &mut self.input.stretch else { return self.copy() };
        let length = (range.end - range.start).min(BUFFER as u64) as usize;
        file.expect_in_order(range.clone());
        let mut send = || {
            splice(&*file.handle(), Some(&mut range.start), &self.pipe, None, length, SpliceFlags::NONBLOCK)
        };
        let sent = timing::reading(0, || fs::exposed(Call::Read, || Ok(send()?)));
        match sent.map_err(|error| Errno::from_io_error(&error)) {
            Ok(sent @ 1..) => {
                usage::count_read(sent);
                timing::reading(sent, || self.spliced += sent as u64)
            }
            Ok(0) if length == 0 => return Ok(false),
            Err(Some(Errno::PIPE)) => return Ok(false),
            Err(Some(Errno::INTR)) => {}
            // Splicing failed, so skip what has been sent and go on with plain reads. Those recover from a stale
            // handle, work on any filesystem, and give a good message if something else is wrong.
            _ => {
                self.input.stretch = None;
                let mut sent = self.input.bytes.take(self.spliced);
                io::copy(&mut sent, &mut io::sink()).doing("read", "the program's input")?;
            }
        }
        Ok(true)
    }

    fn copy(&mut self) -> Result<bool> {
        if self.unsent.is_empty() {
            self.buffer.resize(BUFFER, 0);
            self.unsent = 0..self.input.bytes.read(&mut self.buffer).doing("read", "the program's input")?;
        }
        match rustix::io::write(&self.pipe, &self.buffer[self.unsent.clone()]) {
            _ if self.unsent.is_empty() => return Ok(false),
            Ok(sent) => self.unsent.start += sent,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(Errno::PIPE) => return Ok(false),
            Err(error) => return Err(error).doing("write to", "the program"),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn where_the_file_gives_out_the_rest_comes_from_the_reader() {
        for stored in [&b"..01234567.."[..], b"..012", b""] {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(stored).unwrap();
            let file = SharedFile::open(file.path()).unwrap();
            let (mut output, pipe) = io::pipe().unwrap();
            let stdin = Stdin { bytes: &mut &b"01234567"[..], stretch: Some((&file, 2..10)) };
            let mut feeder = Feeder::new(pipe.into(), stdin);
            while feeder.send().unwrap() {}
            drop(feeder);
            assert_eq!(io::read_to_string(&mut output).unwrap(), "01234567");
        }
    }
}
