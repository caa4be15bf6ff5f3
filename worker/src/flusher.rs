//! Flushes beside the cores, so that a unit is reported only once the file server has it.

use std::time::{Duration, Instant};

use marla_common::{Error, Result};
use marla_storage::timing;

use crate::attempt::Attempt;

#[derive(Default)]
pub struct Flusher {
    /// An error is told once, and may be about any write so far to a file that attempts share. So no
    /// attempt that had begun by then is trusted any more.
    failure: Option<(Instant, Error)>,
    /// A flush may hold up writes to its file, so the cores get as long as it took before the next.
    rests_until: Option<Instant>,
}

impl Flusher {
    /// Covers every unit of the attempt that was done when it began.
    pub fn flush(&mut self, attempt: &Attempt, flush: impl FnOnce() -> Result<()>) {
        if attempt.state().unflushed.is_empty() {
            return;
        }
        while Some(Instant::now()) < self.rests_until && attempt.state().has_units_to_run() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (count, began) = (attempt.state().unflushed.len(), Instant::now());
        if let Err(error) = timing::flushing(flush) {
            self.failure = Some((Instant::now(), error));
        }
        self.rests_until = Some(Instant::now() + began.elapsed());
        let mut state = attempt.state();
        if let Some((_, error)) = self.failure.as_ref().filter(|(when, _)| attempt.received <= *when) {
            let first = std::mem::take(&mut state.unflushed)[0].unit;
            state.fail(first, error.clone());
        } else {
            let flushed: Vec<_> = state.unflushed.drain(..count).collect();
            state.finished.extend(flushed);
        }
    }
}

#[cfg(test)]
mod tests {
    use marla_common::UnitSet;
    use marla_common::wire::Finished;

    use super::*;
    use crate::attempt::tests::attempt;

    #[test]
    fn a_failed_flush_fails_every_attempt_that_had_begun_and_no_later_one() {
        let mut flusher = Flusher::default();
        let mut finishes = |attempt: &Attempt, result| {
            attempt.state().unflushed.push(Finished::default());
            flusher.flush(attempt, || result);
            !attempt.state().finished.is_empty()
        };
        let (told, untold) = (attempt(UnitSet::default()), attempt(UnitSet::default()));
        assert!(!finishes(&told, Err(Error::failed("lost"))));
        assert!(!finishes(&told, Ok(())) && !finishes(&untold, Ok(())));
        assert_eq!(untold.state().failures[0].1.message, "lost");
        assert!(finishes(&attempt(UnitSet::default()), Ok(())));
    }
}
