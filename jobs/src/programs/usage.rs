//! Measures a run's processor time and memory.
//!
//! The kernel's account of a process that has ended is exact, but has gaps. Its peak is that of the largest single
//! process, and is never below the worker's own, whose memory the child shared until it became the program. It also
//! lacks the processes that nobody waited for. So a run that lasts is also sampled while it goes on.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use marla_common::cost::Cost;
use marla_storage::usage::{bytes_in, own_peak, recent_own_peak};
use rustix::process::Pid;

use super::leftovers::Process;

const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a sample is at least this many times the processor time that the sample took.
const RESTRAINT: u32 = 100;
const MICROSECONDS_PER_TICK: u64 = 10_000;
/// The kernel's counts of resident pages are not exact.
const SLACK: u64 = 1 << 20;

pub struct Meter {
    started: Instant,
    next_sample: Instant,
    sampled_peak: u64,
    sampled_ticks: u64,
    /// The processor time of what the program has left behind.
    pub leftover_ticks: u64,
    reported_peak: u64,
    reported_microseconds: u64,
}

/// Unlike the time of day, this does not pass while the thread waits for a core of a busy node.
fn time_of_this_thread() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The process and all its descendants, each after its parent.
fn family(root: u32) -> Vec<u32> {
    let (mut found, mut searched) = (vec![root], 0);
    while let Some(&parent) = found.get(searched) {
        for thread in std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|id| id.parse::<u32>().ok()));
        }
        searched += 1;
    }
    found
}

impl Meter {
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            next_sample: now + FIRST_PAUSE,
            sampled_peak: 0,
            sampled_ticks: 0,
            leftover_ticks: 0,
            reported_peak: 0,
            reported_microseconds: 0,
        }
    }

    pub fn sample_if_due(&mut self, program: u32, now: Instant) {
        if now < self.next_sample {
            return;
        }
        let (used_before, family) = (time_of_this_thread(), family(program));
        let sizes = |file: &'static str, label: &'static str| {
            family.iter().filter_map(move |id| bytes_in(&format!("/proc/{id}/{file}"), label))
        };
        self.sampled_peak = sizes("status", "VmHWM:").fold(self.sampled_peak, u64::max);
        // Processes may share pages, and only `Pss` counts those once. It is slow to read, so the plain sum comes first.
        if family.len() > 1 && sizes("status", "VmRSS:").sum::<u64>() > self.sampled_peak {
            self.sampled_peak = self.sampled_peak.max(sizes("smaps_rollup", "Pss:").sum());
        }
        let ticks = family.iter().filter_map(|&id| Process::read(id)).map(|process| process.ticks).sum();
        self.sampled_ticks = self.sampled_ticks.max(ticks);
        let pause = ((now - self.started) / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.next_sample = now
            + pause
                .max(time_of_this_thread().saturating_sub(used_before) * RESTRAINT)
                .min(LONGEST_PAUSE * 60);
    }

    /// Waits for the program to end, and takes the kernel's account of it.
    pub fn reap(&mut self, program: Pid) -> io::Result<ExitStatus> {
        let mut status = 0;
        // SAFETY: all zeros are a valid `rusage`.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: `wait4` writes only to the two values that it is given.
        while unsafe { libc::wait4(program.as_raw_pid(), &mut status, 0, &mut usage) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let microseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        self.reported_microseconds = microseconds(usage.ru_utime) + microseconds(usage.ru_stime);
        self.reported_peak = (usage.ru_maxrss as u64) << 10;
        Ok(ExitStatus::from_raw(status))
    }

    /// The peak as far as it is surely the program's. It is 0 for a small program that ended before its first sample.
    pub fn certain_peak(&self) -> u64 {
        let exceeds = |workers_own: u64| self.reported_peak > workers_own + SLACK;
        let is_programs = exceeds(recent_own_peak()) && own_peak().is_some_and(exceeds);
        self.sampled_peak.max(if is_programs { self.reported_peak } else { 0 })
    }

    pub fn cost(&self) -> Cost {
        let may_be_workers_own = || own_peak().is_some_and(|own| self.reported_peak <= own + SLACK);
        let has_better =
            self.sampled_peak > 0 && (self.sampled_peak > self.reported_peak || may_be_workers_own());
        let reported = self.reported_microseconds + self.leftover_ticks * MICROSECONDS_PER_TICK;
        Cost {
            microseconds: self.started.elapsed().as_micros() as u64,
            cpu_microseconds: reported.max(self.sampled_ticks * MICROSECONDS_PER_TICK),
            peak_bytes: if has_better { self.sampled_peak } else { self.reported_peak },
            attempts: 0,
        }
    }
}
