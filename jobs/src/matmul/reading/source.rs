//! The open operands of a product.
//!
//! This is the one place that maps files. A mapped file that shrinks or goes away kills the process
//! with SIGBUS, so only local files are mapped, a bounded window at a time.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use marla_common::{Error, IoContext, Result, lock};
use marla_storage::fs::{self, OpenFiles, SharedFile};
use marla_storage::input::{Input, InputFile, ReadAt};
use marla_storage::placement::LocalCopies;
use marla_storage::timing;
use memmap2::{Mmap, MmapOptions};

use crate::matmul::view::Origin;

/// Windows start at multiples of this, and reach `OVERLAP` into the next.
const WINDOW: u64 = 4 << 20;
const OVERLAP: u64 = 256 << 10;

type Window = (u64, Arc<Mmap>);

pub enum Source {
    Input {
        input: Input,
        /// The latest windows by their number, if the file is mapped at all.
        windows: Option<Mutex<Vec<Window>>>,
    },
    /// A straggler may write the same bytes to it again, so its time says nothing.
    Round(SharedFile),
    Ones,
}

pub struct Sources {
    pub inputs: Vec<InputFile>,
    /// The files of the earlier rounds.
    pub rounds: Vec<PathBuf>,
    pub copies: Option<Arc<LocalCopies>>,
    /// Mapping pays when all cores read near one another, so that a window is mapped once.
    pub may_map: bool,
    pub open: OpenFiles<Origin, Source>,
}

impl Sources {
    pub fn get(&self, origin: Origin) -> Result<Arc<Source>> {
        self.open.get(origin, || match origin {
            Origin::Input(place) => {
                let input = self.inputs[place].open(self.copies.as_ref())?;
                let maps = self.may_map && !input.is_placed() && !fs::is_networked(input.file().path());
                Ok(Source::Input { input, windows: maps.then(Mutex::default) })
            }
            Origin::Round(round) => {
                SharedFile::open(&self.rounds[round]).doing("read", &self.rounds[round]).map(Source::Round)
            }
            Origin::Ones => Ok(Source::Ones),
            Origin::Link(_) => Err(Error::failed("a link of a chain has no file")),
        })
    }

    /// Called between reading and writing, so that no result rests on a file that was being changed.
    pub fn ensure_unchanged(&self, origin: Origin) -> Result<()> {
        let Origin::Input(_) = origin else { return Ok(()) };
        match &*self.get(origin)? {
            Source::Input { input, .. } => input.ensure_unchanged(),
            Source::Round(_) | Source::Ones => Ok(()),
        }
    }
}

impl Source {
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self {
            Self::Input { input, .. } => input.read_exact_at(buffer, offset),
            Self::Round(file) => file.read_exact_at(buffer, offset).doing("read", file.path()),
            Self::Ones => Err(Error::failed("a term of ones has no file")),
        }
    }

    /// A mapped window, and where these bytes lie in it.
    pub fn window(&self, bytes: Range<u64>) -> Option<(Arc<Mmap>, Range<usize>)> {
        let Self::Input { input, windows } = self else { return None };
        let number = bytes.start / WINDOW;
        let start = number * WINDOW;
        let end = (start + WINDOW + OVERLAP).min(input.size());
        let within = (bytes.start - start) as usize..(bytes.end - start) as usize;
        let mut windows = lock(windows.as_ref().filter(|_| bytes.end <= end)?);
        if let Some((_, window)) = windows.iter().find(|(other, _)| *other == number) {
            return Some((window.clone(), within));
        }
        // SAFETY: the bytes are only read as plain numbers, so a writer elsewhere can cause nothing worse
        // than a wrong result, and that is discarded because the file's stamp is checked before any write.
        let window = unsafe {
            MmapOptions::new().offset(start).len((end - start) as usize).map(&*input.file().handle())
        };
        let window = Arc::new(window.ok()?);
        let oldest = (windows.len() >= 2).then(|| windows.remove(0));
        windows.push((number, window.clone()));
        drop((windows, oldest));
        Some((window, within))
    }
}

/// Takes the page faults of mapped bytes now, so that they are timed as reading. Each fault maps 64 KiB.
pub fn paged_in(bytes: &[u8]) -> &[u8] {
    let touched = bytes.iter().step_by(64 << 10).chain(bytes.last());
    timing::reading(bytes.len(), || std::hint::black_box(touched.fold(0, |sum, byte| sum ^ byte)));
    bytes
}
