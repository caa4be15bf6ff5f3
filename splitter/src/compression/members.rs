//! Unpacks the members of a compressed file one after another, and knows where each starts.

use std::io::{self, BufRead, BufReader, Read, Take};

use marla_common::Error;

use super::{Compression, damaged};

/// The compressed bytes. The `Take` sets no real limit; what it has left tells how many bytes have been read.
type Packed = BufReader<Take<Box<dyn Read>>>;

/// The decoder of the current member. It owns the compressed stream until the member ends.
enum MemberDecoder {
    Between(Packed),
    Gzip(flate2::bufread::GzDecoder<Packed>),
    Zlib(flate2::bufread::ZlibDecoder<Packed>),
    Bzip2(bzip2::bufread::BzDecoder<Packed>),
    Xz(liblzma::bufread::XzDecoder<Packed>),
    Zstd(zstd::Decoder<'static, Packed>),
    Failed,
}

pub struct Members {
    compression: Compression,
    state: MemberDecoder,
    name: String,
    /// The offset in the compressed bytes at which the current member starts. After the last member, it is where that
    /// one ended.
    pub position: u64,
    /// No member that starts here or later is read.
    pub limit: u64,
}

impl Members {
    pub(super) fn new(compression: Compression, packed: Box<dyn Read>, name: String) -> Self {
        let state = MemberDecoder::Between(BufReader::with_capacity(128 << 10, packed.take(u64::MAX)));
        Self { compression, state, name, position: 0, limit: u64::MAX }
    }

    /// xz allows zeros between its members. gzip allows them at the end, where tapes and `dd` leave them.
    fn skip_padding(&self, packed: &mut Packed) -> io::Result<()> {
        if !matches!(self.compression, Compression::Gzip | Compression::Xz) {
            return Ok(());
        }
        let mut is_padded = false;
        while let zeros @ 1.. = packed.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            packed.consume(zeros);
            is_padded = true;
        }
        if is_padded && self.compression == Compression::Gzip && !packed.fill_buf()?.is_empty() {
            return Err(io::Error::other("it has a stretch of zeros in the middle"));
        }
        Ok(())
    }

    /// Starts to decode the next member. If there is none, the result is `Between`.
    fn next_member(&mut self, mut packed: Packed) -> io::Result<MemberDecoder> {
        let consumed = |packed: &Packed| u64::MAX - packed.get_ref().limit() - packed.buffer().len() as u64;
        if consumed(&packed) > 0 {
            self.skip_padding(&mut packed)?;
        }
        self.position = consumed(&packed);
        if self.position >= self.limit || packed.fill_buf()?.is_empty() {
            return Ok(MemberDecoder::Between(packed));
        }
        Ok(match self.compression {
            Compression::Gzip => MemberDecoder::Gzip(flate2::bufread::GzDecoder::new(packed)),
            Compression::Zlib => MemberDecoder::Zlib(flate2::bufread::ZlibDecoder::new(packed)),
            Compression::Bzip2 => MemberDecoder::Bzip2(bzip2::bufread::BzDecoder::new(packed)),
            Compression::Xz => MemberDecoder::Xz(liblzma::bufread::XzDecoder::new(packed)),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?.single_frame();
                decoder.window_log_max(31)?;
                MemberDecoder::Zstd(decoder)
            }
        })
    }

    fn read_plain(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = match &mut self.state {
                MemberDecoder::Gzip(member) => member.read(buffer)?,
                MemberDecoder::Zlib(member) => member.read(buffer)?,
                MemberDecoder::Bzip2(member) => member.read(buffer)?,
                MemberDecoder::Xz(member) => member.read(buffer)?,
                MemberDecoder::Zstd(member) => member.read(buffer)?,
                MemberDecoder::Between(_) | MemberDecoder::Failed => 0,
            };
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let packed = match std::mem::replace(&mut self.state, MemberDecoder::Failed) {
                MemberDecoder::Gzip(member) => member.into_inner(),
                MemberDecoder::Zlib(member) => member.into_inner(),
                MemberDecoder::Bzip2(member) => member.into_inner(),
                MemberDecoder::Xz(member) => member.into_inner(),
                MemberDecoder::Zstd(member) => member.finish(),
                MemberDecoder::Between(packed) => packed,
                MemberDecoder::Failed => return Err(io::Error::other("an earlier read failed")),
            };
            self.state = self.next_member(packed)?;
            if matches!(self.state, MemberDecoder::Between(_)) {
                return Ok(0);
            }
        }
    }
}

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_plain(buffer).map_err(|error| {
            match error.get_ref().is_some_and(|cause| cause.is::<Error>()) {
                // The error came from reading the file and not from the decoder, so it does not mean that the data is
                // damaged.
                true => error,
                false => damaged(&self.name, error).into(),
            }
        })
    }
}
