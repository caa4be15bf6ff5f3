//! Joins the reports of a job's runs on one time axis. What has no time and is no sum stays as the latest run has it.

use std::collections::{HashMap, HashSet};

use marla_common::ranks::MIDDLE_RANK;
use marla_common::usage::Usage;

use super::{NodeReport, Report, sort_nodes};

/// Makes `run` cover `before` too. `heirs` are the nodes that came to `run` with their strikes.
pub fn put_before(run: &mut Report, mut before: Report, heirs: &HashSet<&str>) {
    if run.version == 0 {
        // Its log is missing or has lost its first line.
        (run.version, run.job, run.policy) = (before.version, before.job, before.policy);
        (run.output, run.command) = (before.output, before.command);
    }
    let start = before.seconds;
    run.seconds += start;
    run.wait_seconds += before.wait_seconds;
    run.most_nodes = run.most_nodes.max(before.most_nodes);
    run.emulated |= before.emulated;
    // The share that earlier runs had done is no saving for the job as a whole.
    run.reused_fraction = before.reused_fraction;
    run.transferred_fraction = run.transferred_fraction.or(before.transferred_fraction);
    run.shared_fraction = run.shared_fraction.or(before.shared_fraction);
    run.usage = run.usage.into_iter().chain(before.usage).reduce(Usage::plus);
    let shift = |from: &mut f64, until: &mut Option<f64>| {
        (*from, *until) = (*from + start, until.map(|it| it + start))
    };
    run.attempts.iter_mut().for_each(|it| shift(&mut it.start, &mut it.end));
    run.alerts.outages.iter_mut().for_each(|it| shift(&mut it.start, &mut it.end));
    run.alerts.long_runs.iter_mut().for_each(|it| shift(&mut it.start, &mut it.end));
    prepend(&mut run.attempts, before.attempts);
    prepend(&mut run.alerts.outages, before.alerts.outages);
    prepend(&mut run.alerts.long_runs, before.alerts.long_runs);
    run.failed_units.put_before(before.failed_units);
    before.throughput.append(&run.throughput, start, run.seconds);
    run.throughput = before.throughput;

    // Each master takes the counters of finished units from the journal, as it plans their stages.
    if run.stages.is_empty() {
        (run.counters, run.coming_stages) = (before.counters, before.coming_stages);
    } else {
        // Stages that this run has yet to reach are listed as the earlier one left them.
        let reached_before = before.stages.len().saturating_sub(run.stages.len());
        run.coming_stages.drain(..reached_before.min(run.coming_stages.len()));
    }
    run.stages.iter_mut().for_each(|stage| stage.start = stage.start.map(|it| it + start));
    for (index, earlier) in before.stages.into_iter().enumerate() {
        match run.stages.get_mut(index) {
            Some(stage) if stage.name == earlier.name => {
                (stage.start, stage.reused_units) = (earlier.start.or(stage.start), earlier.reused_units)
            }
            Some(_) => {}
            None => run.stages.push(earlier),
        }
    }
    for fault in before.faults {
        match run.faults.iter_mut().find(|same| same.fault == fault.fault) {
            Some(same) => same.fired += fault.fired,
            None => run.faults.push(fault),
        }
    }

    let mut earlier: HashMap<_, _> = before.nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
    for node in &mut run.nodes {
        node.rank_history.iter_mut().for_each(|(at, _)| *at += start);
        if let Some(earlier) = earlier.remove(&node.name) {
            let is_heir = heirs.contains(node.name.as_str());
            put_node_before(node, earlier, start, is_heir);
        }
    }
    run.nodes.extend(earlier.into_values());
    sort_nodes(&mut run.nodes);
}

fn put_node_before(node: &mut NodeReport, mut earlier: NodeReport, start: f64, is_heir: bool) {
    node.cores = if node.cores > 0 { node.cores } else { earlier.cores };
    node.tasks += earlier.tasks;
    node.bytes = node.bytes.saturating_add(earlier.bytes);
    node.busy_seconds += earlier.busy_seconds;
    node.wrong_units += earlier.wrong_units;
    node.condition.put_before(earlier.condition);
    node.placement = node.placement.take().or(earlier.placement);
    if is_heir && !earlier.strike_causes.is_empty() && !node.strike_causes.is_empty() {
        node.strike_causes.remove(0);
    }
    prepend(&mut node.strike_causes, earlier.strike_causes);
    // Each master ranks the nodes anew.
    earlier.rank_history.extend((earlier.rank != MIDDLE_RANK).then_some((start, MIDDLE_RANK)));
    prepend(&mut node.rank_history, earlier.rank_history);
}

fn prepend<T>(list: &mut Vec<T>, mut earlier: Vec<T>) {
    earlier.append(list);
    *list = earlier;
}
