//! The possible causes of delay in one run of a job: how much time each has cost, and what to tell the user about it.
//! Those of a single stage are in `stage_suspects`, and faults in `setbacks`.

use marla_common::core_time::CoreTime;
use marla_common::options::PolicyName;
use marla_common::text::{counted, first_few, grouped, seconds, size};

use super::diagnosis::{Cause, CauseReport};
use super::evidence::Evidence;
use super::seats::Seats;

/// The bytes a second that one core reads or writes on a local disk. Only time beyond that is blamed on storage.
const QUICK_STORAGE: f64 = 500e6;
/// Only if tasks take fewer seconds than this can fetching them be what the cores wait for.
const SHORT_TASK: f64 = 0.1;
/// A sentence names no more nodes than this.
pub const MOST_NAMED: usize = 3;

pub const OUTAGE_ADVICE: &str = "see with marla logs what the runs were missing";
pub const RESTART_ADVICE: &str = "stop the job less often, or give each run of it more time";

/// The machines that ran more threads than they have cores.
pub struct Crowding {
    pub words: String,
    /// The core-seconds in which those threads waited for each other.
    queued: f64,
}

#[derive(Clone, Copy, Default)]
struct Machine<'a> {
    name: &'a str,
    threads: u64,
    cores: u64,
    timed: CoreTime,
}

impl Machine<'_> {
    /// While some of its threads run, at most all the others wait. Any further waiting is the doing of other programs.
    fn queued_behind_own_threads(&self) -> f64 {
        self.timed.queued.min(self.timed.ran * (self.threads as f64 / self.cores.max(1) as f64 - 1.0))
    }
}

impl Evidence<'_> {
    pub fn suspects(&self) -> Vec<CauseReport> {
        let mut all: Vec<_> = (0..self.report.stages.len()).flat_map(|stage| self.of_stage(stage)).collect();
        all.push(if self.ledger.is_pooled { self.no_slots() } else { self.late_workers() });
        all.extend([self.slow_storage(), self.outages(), self.planning()]);
        all.extend(self.too_many_threads().into_iter().chain(self.between_tasks()));
        all
    }

    pub fn suspect(&self, cause: Cause, core_seconds: f64, finding: String, advice: &str) -> CauseReport {
        let seconds = self.seconds(core_seconds);
        CauseReport { cause, seconds, nodes: Vec::new(), finding, advice: advice.to_owned() }
    }

    pub fn is_adaptive(&self) -> bool {
        self.report.policy == PolicyName::ADAPTIVE
    }

    fn percent(&self, core_seconds: f64) -> String {
        format!("{:.0}%", 100.0 * self.share(core_seconds))
    }

    fn late_workers(&self) -> CauseReport {
        let (ledger, Seats { late, complete_at, most_nodes, .. }) = (&self.ledger, &self.ledger.seats);
        let finding = match most_nodes {
            0 => "no worker came".into(),
            // The job waited long after its last worker had joined, for example for a host that never came.
            _ if ledger.gathered_at > 2.0 * complete_at => {
                format!("the first task waited {} for workers", seconds(ledger.gathered_at))
            }
            1 => format!("the worker joined after {}", seconds(*complete_at)),
            _ => format!("the last of {most_nodes} workers joined after {}", seconds(*complete_at)),
        };
        let advice = "start the workers sooner: run inside an allocation, or ask for smaller or shorter ones";
        let suspect = self.suspect(Cause::LateWorkers, late + ledger.occupancy.gathering, finding, advice);
        CauseReport {
            seconds: if *most_nodes == 0 { ledger.without_slots } else { suspect.seconds },
            ..suspect
        }
    }

    /// A pool starts a worker when it has slots for it, so none is ever late. And the job may have no use for more
    /// slots than it holds, so only the time without any counts.
    fn no_slots(&self) -> CauseReport {
        let finding = "the job waited for the pool to give it a slot".into();
        let advice = "give the pool more nodes, or run fewer jobs in it at once";
        CauseReport {
            seconds: self.ledger.without_slots,
            ..self.suspect(Cause::NoSlots, 0.0, finding, advice)
        }
    }

    /// For a run that another has followed.
    pub fn work_cut_short(&self) -> CauseReport {
        let lost = self.ledger.nodes.iter().map(|node| node.cut_short).sum();
        let finding = "the units that were running when the job was stopped had to start over".into();
        self.suspect(Cause::Restarts, lost, finding, RESTART_ADVICE)
    }

    fn slow_storage(&self) -> CauseReport {
        let (time, timed) = (self.reading + self.writing, self.ledger.timed);
        let (doing, longer, advice) = if self.reading >= self.writing {
            let advice = "put the inputs on faster storage, or copy them to the nodes with marla place";
            ("reading", self.reading, advice)
        } else {
            ("writing", self.writing, "put the output and the job directory on faster storage")
        };
        let (share, rate) = (self.percent(longer), size((timed.bytes as f64 / time.max(1e-9)) as u64));
        let finding = format!("{doing} took {share} of the time, and storage gave a core {rate}/s");
        // A clock goes on while its thread waits for a processor, and any of that may have been in a read or a write.
        let lost = time - timed.bytes as f64 / QUICK_STORAGE - timed.queued;
        self.suspect(Cause::SlowStorage, lost, finding, advice)
    }

    /// The master's own workers share its machine. Any other is taken to have one for itself.
    pub fn crowding(&self) -> Option<Crowding> {
        let nodes = self.report.nodes.iter().zip(&self.ledger.nodes);
        let known = nodes.filter_map(|(node, it)| Some((node, it, u64::from(it.processors?))));
        let mut machines = vec![Machine { name: "the master's machine", ..Machine::default() }];
        for (node, account, cores) in known {
            if !account.is_local {
                machines.push(Machine { name: &node.name, ..Machine::default() });
            }
            let place = if account.is_local { 0 } else { machines.len() - 1 };
            let Machine { name, threads, timed, .. } = machines[place];
            machines[place] =
                Machine { name, threads: threads + account.threads, cores, timed: timed.plus(account.timed) };
        }
        machines.retain(|it| it.threads > it.cores);
        let (threads, cores) =
            (machines.iter().map(|it| it.threads).sum(), machines.iter().map(|it| it.cores).sum());
        let queued = machines.iter().map(Machine::queued_behind_own_threads).sum();
        let names = first_few(machines.iter().map(|it| it.name), MOST_NAMED, ", ");
        let words = format!("{} shared {} on {names}", counted(threads, "thread"), counted(cores, "core"));
        (threads > 0).then_some(Crowding { words, queued })
    }

    fn too_many_threads(&self) -> Option<CauseReport> {
        let Crowding { words, queued } = self.crowding()?;
        let lost = queued.min(self.busy());
        let finding = format!("{words}, and waited for each other {} of the time", self.percent(lost));
        let advice =
            "run no more threads than there are cores (--cores, --workers), and add nodes to go faster";
        Some(self.suspect(Cause::TooManyThreads, lost, finding, advice))
    }

    fn outages(&self) -> CauseReport {
        let finding = "the cores were held back during an outage, in which all runs failed".into();
        self.suspect(Cause::Faults, self.ledger.occupancy.held_back, finding, OUTAGE_ADVICE)
    }

    fn planning(&self) -> CauseReport {
        let (finding, advice) = match self.ledger.is_fed {
            true => (
                "the cores waited for the calling program to give them items, or to take the results",
                "have the program submit more items at once",
            ),
            false => (
                "the cores waited while the master planned, checked earlier work or committed",
                "put the inputs and the job directory on faster storage, or use fewer and larger files",
            ),
        };
        self.suspect(Cause::Planning, self.ledger.occupancy.planning, finding.into(), advice)
    }

    /// The time that cores lost between tasks. Under `adaptive` there is none: a worker fetches ahead, and its cores
    /// do not wait for each other.
    fn between_tasks(&self) -> Option<CauseReport> {
        let (sums, seats) = (&self.ledger.occupancy, &self.ledger.seats);
        let tasks: u64 = sums.stages.iter().map(|stage| stage.tasks).sum();
        let each = sums.assigned * seats.most_nodes as f64 / seats.count.saturating_mul(tasks).max(1) as f64;
        let lost = self.between - sums.spoiled.iter().flatten().sum::<f64>();
        let spent = format!("the cores spent {} of the time", self.percent(lost));
        (!self.is_adaptive()).then(|| {
            if each < SHORT_TASK {
                let advice = "make fewer tasks: lower --tasks or --tasks-per-node, or leave them out";
                let finding = format!("{spent} between {} short tasks", grouped(tasks));
                self.suspect(Cause::SmallTasks, lost, finding, advice)
            } else {
                let finding = format!("{spent} waiting for the other subtasks of their task");
                self.suspect(Cause::Uneven, lost, finding, "use --policy adaptive")
            }
        })
    }
}
