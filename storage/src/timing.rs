//! Where a worker's cores spend their time.
//!
//! Each core has a clock, and `fs` and `input` switch it around their system calls. On a thread without a clock
//! these functions only call their argument.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use marla_common::core_time::CoreTime;
use marla_common::lock;

/// The kernel is asked no more often than this how long a thread has waited for a processor.
const QUEUE_LOOKS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Reading,
    Computing,
    Writing,
    Flushing,
}

#[derive(Default)]
struct Stopwatch {
    current: Option<(Activity, Instant)>,
    time: CoreTime,
    /// The kernel's file on the thread's scheduling, and when it is next read.
    statistics: Option<(PathBuf, Instant)>,
}

/// A `schedstat` file begins with the nanoseconds for which the thread has had a processor, and has waited for one.
fn seconds_ran_and_queued(statistics: &Path) -> Option<(f64, f64)> {
    let text = std::fs::read_to_string(statistics).ok()?;
    let mut seconds = text.split(' ').map(|word| Some(word.parse::<f64>().ok()? / 1e9));
    seconds.next()?.zip(seconds.next()?)
}

impl Stopwatch {
    fn activity(&self) -> Option<Activity> {
        self.current.map(|(activity, _)| activity)
    }

    fn switch(&mut self, next: Option<Activity>) {
        let now = Instant::now();
        let Some((ended, since)) = std::mem::replace(&mut self.current, next.map(|next| (next, now))) else {
            return;
        };
        *match ended {
            Activity::Reading => &mut self.time.reading,
            Activity::Computing => &mut self.time.computing,
            Activity::Writing => &mut self.time.writing,
            Activity::Flushing => &mut self.time.flushing,
        } += (now - since).as_secs_f64();
    }
}

/// One thread's clock, which any other may read.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<Stopwatch>>);

thread_local! {
    static CLOCK: OnceCell<Clock> = const { OnceCell::new() };
}

impl Clock {
    pub fn time_this_thread(self) {
        let thread = std::fs::read_link("/proc/thread-self").ok();
        lock(&self.0).statistics =
            thread.map(|thread| (Path::new("/proc").join(thread).join("schedstat"), Instant::now()));
        CLOCK.with(|clock| drop(clock.set(self)));
    }

    /// The time up to this moment, including the current activity. So a read that hangs shows while it hangs.
    pub fn total(&self) -> CoreTime {
        let mut stopwatch = lock(&self.0);
        let activity = stopwatch.activity();
        stopwatch.switch(activity);
        let Stopwatch { statistics, time, .. } = &mut *stopwatch;
        if let Some((path, due)) = statistics.as_mut().filter(|(_, due)| *due <= Instant::now()) {
            *due = Instant::now() + QUEUE_LOOKS;
            (time.ran, time.queued) = seconds_ran_and_queued(path).unwrap_or((time.ran, time.queued));
        }
        stopwatch.time
    }
}

/// Switches the clock back to its earlier activity when it is dropped, even after a panic.
struct SwitchBack<'a> {
    clock: &'a Clock,
    before: Option<Activity>,
}

impl Drop for SwitchBack<'_> {
    fn drop(&mut self) {
        lock(&self.clock.0).switch(self.before);
    }
}

fn during<T>(activity: Activity, bytes: usize, work: impl FnOnce() -> T) -> T {
    CLOCK.with(|clock| {
        let _switch_back = clock.get().and_then(|clock| {
            let mut stopwatch = lock(&clock.0);
            let before = stopwatch.activity();
            // A timed read or write may call another. Only the outermost counts.
            matches!(before, None | Some(Activity::Computing)).then(|| {
                stopwatch.time.bytes += bytes as u64;
                stopwatch.switch(Some(activity));
                SwitchBack { clock, before }
            })
        });
        work()
    })
}

pub fn reading<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    during(Activity::Reading, bytes, work)
}

pub fn writing<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    during(Activity::Writing, bytes, work)
}

pub fn computing<T>(work: impl FnOnce() -> T) -> T {
    during(Activity::Computing, 0, work)
}

pub fn flushing<T>(work: impl FnOnce() -> T) -> T {
    during(Activity::Flushing, 0, work)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_moment_counts_once_and_idle_time_not_at_all() {
        let (clock, pause) = (Clock::default(), || std::thread::sleep(Duration::from_millis(10)));
        clock.clone().time_this_thread();
        let started = Instant::now();
        computing(|| {
            reading(7, || writing(100, pause));
            pause();
        });
        let (elapsed, time) = (started.elapsed().as_secs_f64(), clock.total());
        assert!(time.reading >= 0.01 && time.computing >= 0.01 && time.reading + time.computing <= elapsed);
        assert_eq!((time.writing, time.bytes), (0.0, 7));
        let _ = std::panic::catch_unwind(|| computing(|| panic!("in a unit")));
        let stopped = clock.total();
        pause();
        assert_eq!(CoreTime { ran: stopped.ran, queued: stopped.queued, ..clock.total() }, stopped);
    }
}
