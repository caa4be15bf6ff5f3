//! When each injected fault is armed. Workers carry out their own; the master's are carried out here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use marla_common::fault::{Fault, FaultKind, MASTER, When};
use marla_common::wire::ArmedFault;
use marla_storage::fs::{self, Injected};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Signal, getpid, kill_process};

#[derive(Clone, Copy, PartialEq)]
enum FaultState {
    Waiting,
    Armed,
    /// Given to its node, or carried out.
    Delivered,
    /// It fires once per job, and has.
    Over,
}

pub struct Injection {
    faults: Vec<(Fault, FaultState)>,
    crashed: BTreeSet<String>,
    /// The master's own faults that are due, for the driver to carry out.
    own: Vec<FaultKind>,
    /// The master's own faults of storage that have been delivered, by their places.
    of_storage: Vec<(usize, Arc<Injected>)>,
    random: ChaCha8Rng,
}

/// How far the job has come, in each of the ways that a fault's moment can be given.
pub struct JobProgress<F> {
    pub job_time: Duration,
    pub progress: f64,
    pub attempts_of: F,
}

fn ends_the_process(kind: FaultKind) -> bool {
    matches!(kind, FaultKind::Crash | FaultKind::Hang)
}

impl Injection {
    pub fn new(faults: &[Fault], spent: &BTreeSet<String>) -> Self {
        let state = |fault: &Fault| {
            if spent.contains(&fault.text) { FaultState::Over } else { FaultState::Waiting }
        };
        Self {
            faults: faults.iter().map(|fault| (fault.clone(), state(fault))).collect(),
            crashed: BTreeSet::new(),
            own: Vec::new(),
            of_storage: Vec::new(),
            random: ChaCha8Rng::seed_from_u64(faults.iter().fold(0, |all, fault| all ^ fault.seed().0)),
        }
    }

    pub fn happens(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    /// What carries out the master's own faults that are due, if there are any. It must be called on the serving thread,
    /// so that a mute master really answers nobody.
    pub fn take_own_faults(&mut self) -> Option<impl FnOnce() + use<>> {
        let due = Some(std::mem::take(&mut self.own)).filter(|due| !due.is_empty())?;
        let of_storage = self.of_storage.iter().map(|(_, fault)| fault.clone()).collect();
        Some(move || {
            fs::inject(of_storage);
            due.into_iter().for_each(suffer);
        })
    }

    /// How often each of the master's faults of storage has fired since this was last asked, by its place.
    pub fn take_fired_in_storage(&self) -> Vec<(usize, u64)> {
        let counts = self.of_storage.iter().map(|(place, fault)| (*place, fault.take_fired()));
        counts.filter(|(_, times)| *times > 0).collect()
    }

    fn waiting(&self) -> impl Iterator<Item = When> + '_ {
        self.faults.iter().filter(|(_, state)| *state == FaultState::Waiting).map(|(fault, _)| fault.when)
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting().next().is_some()
    }

    pub fn waits_for_progress(&self) -> bool {
        self.waiting().any(|when| matches!(when, When::Progress(_)))
    }

    /// In job time.
    pub fn next_due(&self) -> Option<Duration> {
        self.waiting().filter_map(|when| if let When::After(time) = when { Some(time) } else { None }).min()
    }

    /// Arms the faults whose moment has come, and returns their nodes.
    pub fn arm(&mut self, moment: JobProgress<impl Fn(&str) -> u64>) -> Vec<String> {
        let mut nodes = Vec::new();
        for (fault, state) in self.faults.iter_mut().filter(|(_, state)| *state == FaultState::Waiting) {
            let is_due = match fault.when {
                When::After(time) => moment.job_time >= time,
                When::Progress(share) => moment.progress >= share,
                When::Attempts { first, .. } => (moment.attempts_of)(&fault.node) >= first,
            };
            if is_due {
                *state = FaultState::Armed;
                nodes.push(fault.node.clone());
            }
        }
        nodes
    }

    /// Returns the node's armed faults, and those of them that it had not been given before.
    pub fn deliver(&mut self, node: &str) -> (Vec<ArmedFault>, Vec<(usize, Fault)>) {
        let (mut armed, mut new) = (Vec::new(), Vec::new());
        for (place, (fault, state)) in self.faults.iter_mut().enumerate() {
            if fault.node != node || matches!(state, FaultState::Waiting | FaultState::Over) {
                continue;
            }
            let attempts =
                if let When::Attempts { first, last } = fault.when { (first, last) } else { (0, u64::MAX) };
            armed.push(ArmedFault { place, kind: fault.kind, seed: fault.seed(), attempts });
            if std::mem::replace(state, FaultState::Delivered) == FaultState::Armed {
                self.crashed.extend((fault.kind == FaultKind::Crash).then(|| node.to_owned()));
                self.own.extend((node == MASTER).then_some(fault.kind));
                if let (MASTER, FaultKind::Storage(kind)) = (node, fault.kind) {
                    self.of_storage.push((place, Injected::new(kind, fault.seed())));
                }
                new.push((place, fault.clone()));
            }
        }
        (armed, new)
    }

    pub fn has_crashed(&self, node: &str) -> bool {
        self.crashed.contains(node)
    }

    /// The node's worker is gone; its next one is not crashed again.
    pub fn on_gone(&mut self, node: &str) {
        for (fault, state) in &mut self.faults {
            if fault.node == node && *state == FaultState::Delivered && ends_the_process(fault.kind) {
                *state = FaultState::Over;
            }
        }
    }
}

/// A worker that crashes, hangs or falls silent cannot report that, so the master counts it.
pub fn fires_on_delivery(kind: FaultKind) -> bool {
    ends_the_process(kind) || matches!(kind, FaultKind::Mute(_))
}

fn suffer(kind: FaultKind) {
    match kind {
        FaultKind::Crash => kill_process(getpid(), Signal::KILL).unwrap_or(()),
        FaultKind::Hang => kill_process(getpid(), Signal::STOP).unwrap_or(()),
        FaultKind::Mute(time) => std::thread::sleep(time),
        _ => {}
    }
}
