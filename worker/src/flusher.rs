//! Flushes beside the cores, so that a unit is reported only once the file server has it.

use std::time::{Duration, Instant};

use marla_common::{Error, Result, timing};

use crate::run::Run;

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
    pub fn flush(&mut self, run: &Run, flush: impl FnOnce() -> Result<()>) {
        if run.state().unflushed.is_empty() {
            return;
        }
        while Some(Instant::now()) < self.rests_until && run.state().has_units_to_run() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (count, began) = (run.state().unflushed.len(), Instant::now());
        if let Err(error) = timing::flushing(flush) {
            self.failure = Some((Instant::now(), error));
        }
        self.rests_until = Some(Instant::now() + began.elapsed());
        let mut state = run.state();
        if let Some((_, error)) = self.failure.as_ref().filter(|(when, _)| run.received <= *when) {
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
    use crate::run::tests::run;

    #[test]
    fn a_failed_flush_fails_every_attempt_that_had_begun_and_no_later_one() {
        let mut flusher = Flusher::default();
        let mut finishes = |run: &Run, result| {
            run.state().unflushed.push(Finished::default());
            flusher.flush(run, || result);
            !run.state().finished.is_empty()
        };
        let (told, untold) = (run(UnitSet::default()), run(UnitSet::default()));
        assert!(!finishes(&told, Err(Error::failed("lost"))));
        assert!(!finishes(&told, Ok(())) && !finishes(&untold, Ok(())));
        assert_eq!(untold.state().failures[0].1.message, "lost");
        assert!(finishes(&run(UnitSet::default()), Ok(())));
    }
}
