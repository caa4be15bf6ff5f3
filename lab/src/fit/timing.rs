//! Where the time of one run went, read from its report. Real and simulated runs are read alike, so whatever this
//! misjudges in both cancels out.

use std::collections::BTreeMap;

use marla_common::events::Outcome;
use marla_common::options::PolicyName;
use marla_common::stage::{MAP, REDUCE};
use marla_report::{AttemptReport, Report};

/// The parts of a job, each of which is fitted by itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Map,
    Reduce,
    /// Unpacking, verifying and assembling.
    OtherStages,
    /// The time in which no stage ran, which is mostly the commit's flush.
    Commit,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Map, Self::Reduce, Self::OtherStages, Self::Commit];

    fn of_stage(name: &str) -> Self {
        match name {
            MAP => Self::Map,
            REDUCE => Self::Reduce,
            _ => Self::OtherStages,
        }
    }
}

/// What a node runs on. Local workers all have the same machine.
#[derive(Clone, Copy)]
pub struct Machine {
    pub number: usize,
    pub cores: f64,
    /// Of one core, beside the cluster's others.
    pub speed: f64,
    /// On a node of a cluster file, a thread keeps its share of the cores when others finish, as it does in emulation.
    pub has_fixed_shares: bool,
}

pub type Machines<'a> = BTreeMap<&'a str, Machine>;

/// How the threads of a stage filled their machines, as means over all threads.
#[derive(Clone, Copy, Default)]
pub struct Crowding {
    /// From 0 if all of a machine's cores were in use, to 1 if only one of several was.
    pub emptiness: f64,
    /// The logarithm of the threads for each core, where that is above one.
    pub overload: f64,
    /// How much threads wait for each other at the ends of tasks: 1 with one unit each, and 0 if they never do.
    pub lockstep: f64,
}

#[derive(Clone, Copy, Default)]
pub struct PartTiming {
    /// For how long the part held up the job.
    pub seconds: f64,
    /// The time that it would take on one core of speed 1, if cores did not disturb each other.
    pub effort: f64,
    /// How much of that effort is due to each second that a task costs.
    pub tasks: f64,
    pub crowding: Crowding,
    /// The bytes that it passes on or works through, beside the input: the shuffle, or for the last two parts the output.
    pub volume: f64,
}

impl PartTiming {
    /// The effort without what the tasks cost. That cost is an estimate, so it may never explain all of the effort.
    pub fn effort_of_units(&self, task_cost: f64) -> f64 {
        (self.effort - task_cost * self.tasks).max(0.1 * self.effort)
    }
}

pub struct Timing {
    /// The map stage's bytes, or its units if those have no size.
    pub amount: f64,
    pub units: f64,
    pub nodes: f64,
    /// The cores that the map stage used, times their speeds.
    pub capacity: f64,
    /// In the order of `Part::ALL`.
    pub parts: [PartTiming; 4],
}

/// A stretch of time in which so many threads had work.
type Span = (f64, f64, f64);

/// Spans that may overlap, as ones that do not, each with at most `most` threads.
fn merged(spans: impl Iterator<Item = Span>, most: f64) -> impl Iterator<Item = Span> {
    let mut changes: Vec<_> =
        spans.flat_map(|(start, end, threads)| [(start, threads), (end, -threads)]).collect();
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut since, mut threads) = (0.0, 0.0_f64);
    let stretch = move |(at, change): (f64, f64)| {
        let before = (since, at, threads.min(most));
        (since, threads) = (at, threads + change);
        before
    };
    changes.into_iter().map(stretch).filter(|&(start, end, threads)| end > start && threads > 0.0)
}

/// The thread-seconds of the spans, with at most `most` threads at a time.
fn covered(spans: impl Iterator<Item = Span>, most: f64) -> f64 {
    merged(spans, most).map(|(start, end, threads)| (end - start) * threads).sum()
}

/// How many units each node runs at once. That is its cores, unless a task has shown that each run takes several.
fn slots_of(report: &Report) -> BTreeMap<&str, f64> {
    let cores = report.nodes.iter().map(|node| (node.name.as_str(), f64::from(node.cores.max(1))));
    let filled = report.attempts.iter().filter(|attempt| attempt.units > attempt.subtasks);
    cores.chain(filled.map(|attempt| (attempt.node.as_str(), attempt.subtasks.max(1) as f64))).collect()
}

/// How many units the attempt's busiest thread ran.
pub fn waves(attempt: &AttemptReport) -> f64 {
    attempt.units.div_ceil(attempt.subtasks.max(1)) as f64
}

/// How many threads the attempt kept busy on average.
fn width(attempt: &AttemptReport) -> f64 {
    attempt.units as f64 / waves(attempt)
}

fn span_of(attempt: &AttemptReport, threads: f64) -> Span {
    (attempt.start, attempt.end.unwrap_or(attempt.start), threads)
}

fn length(attempts: &[&AttemptReport]) -> f64 {
    covered(attempts.iter().map(|attempt| span_of(attempt, 1.0)), 1.0)
}

/// Returns the part's timing, and the capacity that it used.
fn time_part(
    attempts: &[&AttemptReport],
    machines: &Machines,
    slots: &BTreeMap<&str, f64>,
) -> (PartTiming, f64) {
    let mut by_node: BTreeMap<&str, Vec<&AttemptReport>> = BTreeMap::new();
    attempts.iter().for_each(|attempt| by_node.entry(&attempt.node).or_default().push(attempt));
    let threads_of = |node: &str| {
        let spans = by_node[node].iter().map(|attempt| span_of(attempt, attempt.subtasks as f64));
        let most = slots.get(node).copied().unwrap_or(f64::INFINITY);
        merged(spans, most).map(|(.., threads)| threads).fold(1.0, f64::max)
    };
    let mut on_machine: BTreeMap<usize, f64> = BTreeMap::new();
    for node in by_node.keys() {
        *on_machine.entry(machines[node].number).or_default() += threads_of(node);
    }
    let units: f64 = attempts.iter().map(|attempt| attempt.units as f64).sum();
    let all_threads: f64 = on_machine.values().sum();
    let (mut part, mut capacity) = (PartTiming { seconds: length(attempts), ..PartTiming::default() }, 0.0);
    let mut busy: BTreeMap<usize, (Machine, Vec<Span>)> = BTreeMap::new();
    for (node, own) in &by_node {
        let (machine @ Machine { number, cores, speed, has_fixed_shares }, threads) =
            (machines[node], threads_of(node));
        let load = (on_machine[&number] / cores).max(1.0);
        let spans = own.iter().map(|attempt| span_of(attempt, width(attempt)));
        let share = if has_fixed_shares { 1.0 / load } else { 1.0 };
        let spans = merged(spans, threads).map(|(start, end, threads)| (start, end, threads * share));
        busy.entry(number).or_insert((machine, Vec::new())).1.extend(spans);
        part.tasks += own.iter().map(|attempt| width(attempt)).sum::<f64>() * speed / load;
        capacity += threads * speed / load;
        let emptiness = (cores - on_machine[&number]).max(0.0) / (cores - 1.0).max(1.0);
        part.crowding.emptiness += emptiness * threads / all_threads;
        // The chance in a thread's units grows with the root of their number. On a crowded machine, other threads use
        // the core of one that waits.
        let shared = own.iter().filter(|attempt| attempt.subtasks > 1);
        part.crowding.lockstep +=
            shared.map(|it| it.units as f64 / waves(it).sqrt()).sum::<f64>() / units / load.powi(2);
        part.crowding.overload += load.ln() * threads / all_threads;
    }
    // Local workers' threads speed up as others finish, so what counts is how many cores were in use.
    let effort =
        |(machine, spans): (Machine, Vec<Span>)| covered(spans.into_iter(), machine.cores) * machine.speed;
    (PartTiming { effort: busy.into_values().map(effort).sum(), ..part }, capacity)
}

impl Timing {
    /// `None` if the map stage did nothing that can be timed.
    pub fn of(report: &Report, machines: &Machines) -> Option<Self> {
        let map = report.stages.iter().find(|stage| stage.name == MAP)?;
        let counts = |attempt: &&AttemptReport| {
            attempt.outcome == Outcome::Done
                && attempt.units > 0
                && machines.contains_key(attempt.node.as_str())
        };
        let done: Vec<_> = report.attempts.iter().filter(counts).collect();
        let slots = slots_of(report);
        let timed = |part: Part| {
            let own = done.iter().copied().filter(|attempt| Part::of_stage(&attempt.stage) == part);
            let (mut timing, capacity) = time_part(&own.collect::<Vec<_>>(), machines, &slots);
            // Under `adaptive` a task is fetched while the one before still runs, so no thread waits for it.
            if report.policy == PolicyName::ADAPTIVE {
                (timing.tasks, timing.crowding.lockstep) = (0.0, 0.0);
            }
            (timing, capacity)
        };
        let [(mapping, capacity), (reducing, _), (others, _)] =
            [Part::Map, Part::Reduce, Part::OtherStages].map(timed);
        let idle = (report.seconds - length(&done)).max(0.0);
        // The simulator does not cut the last two parts into units, so they are known by the map stage's cores.
        let like_map =
            |seconds: f64, cores: f64| PartTiming { seconds, effort: seconds * cores, tasks: 0.0, ..mapping };
        let mut timing = Self {
            amount: if map.bytes > 0 { map.bytes } else { map.units } as f64,
            units: map.units as f64,
            nodes: machines.len() as f64,
            capacity,
            parts: [mapping, reducing, like_map(others.seconds, capacity), like_map(idle, 1.0)],
        };
        let bytes_of = |part: Part| {
            report
                .stages
                .iter()
                .filter(|stage| Part::of_stage(&stage.name) == part)
                .fold(0.0, |sum, stage| sum + stage.bytes as f64)
        };
        let sources = [Part::Reduce, Part::Reduce, Part::OtherStages, Part::OtherStages];
        timing.parts.iter_mut().zip(sources).for_each(|(part, source)| part.volume = bytes_of(source));
        let is_sane = timing.parts.iter().all(|part| (0.0..1e15).contains(&part.effort));
        (is_sane && mapping.effort > 0.0 && map.units > 0).then_some(timing)
    }

    pub fn part(&self, part: Part) -> &PartTiming {
        &self.parts[part as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_spans_count_no_more_threads_than_there_are() {
        let spans = [(0.0, 4.0, 2.0), (3.0, 5.0, 1.0), (7.0, 8.0, 1.5)];
        assert_eq!([1.0, 2.0, 3.0].map(|most| covered(spans.into_iter(), most)), [6.0, 10.5, 11.5]);
    }
}
