//! An open input of a product.
//!
//! This is the one place that maps files. A mapped file that shrinks or goes away kills the process
//! with SIGBUS, so only local files are mapped, a bounded window at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use marla_common::lock;
use marla_storage::input::{Input, ReadAt};
use marla_storage::{fs, timing};
use memmap2::{Mmap, MmapOptions};

/// Windows start at multiples of this, and reach `OVERLAP` into the next.
const WINDOW: u64 = 4 << 20;

const OVERLAP: u64 = 256 << 10;

type Window = (u64, Arc<Mmap>);

pub struct Source {
    pub input: Input,
    /// The latest windows by their number, if the file is mapped at all.
    windows: Option<Mutex<Vec<Window>>>,
}

impl Source {
    /// Mapping pays when all cores read near one another, so that a window is mapped once.
    pub fn new(input: Input, may_map: bool) -> Self {
        let maps = may_map && !input.is_placed() && !fs::is_networked(input.file().path());
        Self { input, windows: maps.then(Mutex::default) }
    }

    pub fn window(&self, bytes: &Range<u64>) -> Option<(Arc<Mmap>, usize)> {
        let number = bytes.start / WINDOW;
        let start = number * WINDOW;
        let end = (start + WINDOW + OVERLAP).min(self.input.size());
        let mut windows = lock(self.windows.as_ref().filter(|_| bytes.end <= end)?);
        if let Some((_, window)) = windows.iter().find(|(other, _)| *other == number) {
            return Some((window.clone(), (bytes.start - start) as usize));
        }
        // SAFETY: the bytes are only read as plain numbers, so a writer elsewhere can cause nothing worse
        // than a wrong result, and that is discarded because the file's stamp is checked before any write.
        let window = unsafe {
            MmapOptions::new().offset(start).len((end - start) as usize).map(&*self.input.file().handle())
        };
        let window = Arc::new(window.ok()?);
        let oldest = (windows.len() >= 2).then(|| windows.remove(0));
        windows.push((number, window.clone()));
        drop((windows, oldest));
        Some((window, (bytes.start - start) as usize))
    }
}

/// Takes the page faults of mapped bytes now, so that they are timed as reading. Each fault maps 64 KiB.
pub fn paged_in(bytes: &[u8]) -> &[u8] {
    let touched = bytes.iter().step_by(64 << 10).chain(bytes.last());
    timing::reading(bytes.len(), || std::hint::black_box(touched.fold(0, |sum, byte| sum ^ byte)));
    bytes
}
