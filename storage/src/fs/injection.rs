//! The faults of storage that `--fault` injects into this process.
//!
//! They stand in for the answer of a system call, below every retry. So what follows is marla's real handling of a file
//! server that fails. They do not reach users' programs, which open their files by themselves.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use marla_common::fault::{Seed, StorageFault};
use marla_common::lock;
use rustix::io::Errno;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Read,
    /// Any call that needs room on the disk, including a flush.
    Write,
}

/// One fault, and what it has done so far.
pub struct Injected {
    fault: StorageFault,
    seed: Seed,
    calls: AtomicU64,
    fired: AtomicU64,
    stall_ends: OnceLock<Instant>,
}

static ACTING: Mutex<Vec<Arc<Injected>>> = Mutex::new(Vec::new());
/// Spares a job without faults the lock.
static ANY_ACTS: AtomicBool = AtomicBool::new(false);

impl Injected {
    pub fn new(fault: StorageFault, seed: Seed) -> Arc<Self> {
        let (calls, fired, stall_ends) = Default::default();
        Arc::new(Self { fault, seed, calls, fired, stall_ends })
    }

    /// How often it has fired since this was last asked.
    pub fn take_fired(&self) -> u64 {
        self.fired.swap(0, Ordering::Relaxed)
    }

    fn answer(&self, call: Call) -> io::Result<()> {
        let fire = || self.fired.fetch_add(1, Ordering::Relaxed);
        let happens = |share| self.seed.happens(share, &[self.calls.fetch_add(1, Ordering::Relaxed)]);
        let errno = match self.fault {
            StorageFault::IoError(share) if happens(share) => Errno::IO,
            StorageFault::Stale(share) if happens(share) => Errno::STALE,
            StorageFault::Full if call == Call::Write => Errno::NOSPC,
            StorageFault::Stall(time) => {
                let end = self.stall_ends.get_or_init(|| {
                    fire();
                    Instant::now() + time
                });
                std::thread::sleep(end.saturating_duration_since(Instant::now()));
                return Ok(());
            }
            _ => return Ok(()),
        };
        fire();
        Err(errno.into())
    }
}

/// From now on these faults act on every thread, and no others do.
pub fn inject(faults: Vec<Arc<Injected>>) {
    let mut acting = lock(&ACTING);
    ANY_ACTS.store(!faults.is_empty(), Ordering::Relaxed);
    *acting = faults;
}

/// Makes a system call on the shared filesystem, unless an injected fault answers in its place.
pub fn exposed<T>(call: Call, system_call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if ANY_ACTS.load(Ordering::Relaxed) {
        let acting = lock(&ACTING).clone();
        acting.iter().try_for_each(|fault| fault.answer(call))?;
    }
    system_call()
}
