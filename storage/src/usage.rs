//! What this process has read and how much memory it has needed, over all its threads.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use marla_common::lock;
use marla_common::usage::Usage;

/// A busy worker pulls thousands of times a second, which is too often to ask the kernel each time.
const PEAK_LASTS: Duration = Duration::from_millis(5);

static READ_BYTES: AtomicU64 = AtomicU64::new(0);
static PROGRAM_PEAK: AtomicU64 = AtomicU64::new(0);

/// Call it beside the system call that reads, so that no byte is counted twice.
pub fn count_read(bytes: usize) {
    READ_BYTES.fetch_add(bytes as u64, Relaxed);
}

pub fn note_program_peak(bytes: u64) {
    PROGRAM_PEAK.fetch_max(bytes, Relaxed);
}

/// Reads a line such as `VmHWM:  1234 kB` from a file in /proc.
pub fn bytes_in(file: &str, label: &str) -> Option<u64> {
    let text = std::fs::read(file).ok()?;
    let parse = |line: &str| line.strip_prefix(label)?.split_whitespace().next()?.parse::<u64>().ok();
    String::from_utf8_lossy(&text).lines().find_map(parse).map(|kibibytes| kibibytes << 10)
}

/// The most resident memory that this process has had. `getrusage` would count that of its parent too.
pub fn own_peak() -> Option<u64> {
    bytes_in("/proc/self/status", "VmHWM:")
}

/// Like `own_peak`, but cheap, and up to a few milliseconds old.
pub fn recent_own_peak() -> u64 {
    static LAST: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    let mut last = lock(&LAST);
    last.take_if(|(asked, _)| asked.elapsed() > PEAK_LASTS);
    last.get_or_insert_with(|| (Instant::now(), own_peak().unwrap_or(0))).1
}

pub fn so_far() -> Usage {
    Usage {
        read_bytes: READ_BYTES.load(Relaxed),
        worker_peak_bytes: recent_own_peak(),
        program_peak_bytes: Some(PROGRAM_PEAK.load(Relaxed)).filter(|&bytes| bytes > 0),
    }
}
