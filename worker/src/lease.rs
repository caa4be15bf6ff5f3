//! The worker's side of its lease: until when the master is sure not to have given its work to another.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use marla_common::{Error, Result, lock};

#[derive(Default)]
pub struct Lease {
    until: Mutex<Option<Instant>>,
    renewed: Condvar,
}

impl Lease {
    /// `until` counts from when the answered request was sent, which is before the master heard it.
    pub fn renew(&self, until: Instant) {
        *lock(&self.until) = Some(until);
        self.renewed.notify_all();
    }

    /// Waits until the lease holds. An answer's cancellations are carried out before its renewal, so reading the lease
    /// first ensures that a renewed lease is never seen without them.
    pub fn wait(&self, is_cancelled: impl Fn() -> bool) -> Result<()> {
        loop {
            let until = lock(&self.until);
            let holds = until.is_some_and(|until| Instant::now() < until);
            match (is_cancelled(), holds) {
                (true, _) => return Err(Error::cancelled()),
                (false, true) => return Ok(()),
                (false, false) => drop(self.renewed.wait_timeout(until, Duration::from_millis(50))),
            }
        }
    }
}
