//! A report in words: the lines of `marla run`, `marla status` and `marla report`.

use comfy_table::{CellAlignment, Table, presets};
use marla_common::contact::Page;
use marla_common::events::JobStatus;
use marla_common::text::{counted, first_few, grouped, printable, seconds, size};
use marla_report::{NodeReport, Progress, Report, RunEnding, RunReport, StageReport};
use marla_storage::system::{host_name, variable};

/// The policy, and whether the figures are emulated.
pub fn setting(report: &Report) -> String {
    format!("{}{}", report.policy, if report.emulated { ", emulated" } else { "" })
}

/// How the job stands, and each of its stages.
pub fn state(report: &Report) -> Vec<String> {
    let (status, time) = (report.status.name(), seconds(report.seconds));
    let left = report.seconds_left.map(|left| format!(", {} left", seconds(left))).unwrap_or_default();
    let mut lines = vec![format!("{}: {status}, {time}{left} ({})", report.job, setting(report))];
    lines.extend(report.error.clone());
    match report.status {
        JobStatus::Stopped => lines.push("the same command resumes it; marla logs shows that command".into()),
        JobStatus::Running if !report.nodes.iter().any(|node| node.connected) => {
            lines.push("no worker is connected; marla worker JOB adds one".into())
        }
        _ => {}
    }
    lines.extend(report.stages.iter().map(stage));
    lines.extend(report.coming_stages.iter().map(|stage| format!("{}: not started", stage.name)));
    lines.extend(report.alerts.current(report.seconds));
    lines
}

pub fn stage(stage: &StageReport) -> String {
    let done =
        format!("{}: {} of {}", stage.name, grouped(stage.finished_units), counted(stage.units, "unit"));
    let left = stage.seconds_left.map(|left| format!("{} left", seconds(left)));
    [done]
        .into_iter()
        .chain(setbacks(stage))
        .chain(signs_of_work(stage))
        .chain(left)
        .collect::<Vec<_>>()
        .join(", ")
}

fn setbacks(stage: &StageReport) -> impl Iterator<Item = String> {
    let counts = [(stage.redoing_units, "to be redone"), (stage.failed_units, "failed")];
    counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", grouped(count)))
}

/// What shows that a stage is at work although no unit has finished lately.
fn signs_of_work(stage: &StageReport) -> Option<String> {
    let moved = (stage.moved_bytes > 0).then(|| format!(", {} read and written", size(stage.moved_bytes)));
    (stage.running_units > 0)
        .then(|| format!("{} running{}", grouped(stage.running_units), moved.unwrap_or_default()))
}

/// One line on a running stage. The time left is the whole job's, where that can be told.
pub fn progress(Progress { stage, seconds: now, seconds_left, workers }: &Progress) -> String {
    let mut parts = vec![format!("{}%", stage.reached_units() * 100 / stage.units.max(1))];
    parts.extend(setbacks(stage));
    let done = stage.finished_units.saturating_sub(stage.reused_units);
    if let Some(start) = stage.start.filter(|_| done > 0) {
        let rate = done as f64 / (now - start).max(1e-3);
        let byte_rate = (rate * stage.bytes as f64 / stage.units as f64) as u64;
        parts.push(if stage.bytes > 0 {
            format!("{}/s", size(byte_rate))
        } else {
            format!("{rate:.1} runs/s")
        });
    } else {
        parts.extend(signs_of_work(stage));
    }
    let in_stage = stage.seconds_left.map(|left| format!("{} left in this stage", seconds(left)));
    parts.extend(seconds_left.map(|left| format!("{} left", seconds(left))).or(in_stage));
    parts.push(counted(*workers, "worker"));
    parts.join(", ")
}

/// The page's address. If the user's browser is probably not on `host`, an ssh command for a tunnel follows.
pub fn page(page: &Page, host: &str) -> Vec<String> {
    let first_of = |names: &[&str]| names.iter().copied().find_map(variable);
    let is_elsewhere = host != host_name();
    let is_remote =
        first_of(&["SSH_CONNECTION", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"]).is_some();
    let submitter = first_of(&["SLURM_SUBMIT_HOST", "PBS_O_HOST", "LSB_SUB_HOST", "SGE_O_HOST"]);
    let login_node = submitter.or_else(|| is_remote.then(host_name)).filter(|login_node| login_node != host);
    let user = first_of(&["USER", "LOGNAME"]).map(|user| user + "@").unwrap_or_default();
    let mut tunnel = vec!["ssh".into(), "-N".into(), "-L".into(), format!("{0}:{0}", page.address)];
    tunnel.extend(login_node.into_iter().flat_map(|login_node| ["-J".into(), format!("{user}{login_node}")]));
    tunnel.push(format!("{user}{host}"));
    let tunnel = format!("  from your own machine, first run: {}", shell_words::join(tunnel));
    [format!("page: {}", page.url())]
        .into_iter()
        .chain((is_remote || is_elsewhere).then_some(tunnel))
        .collect()
}

pub fn diagnosis(report: &Report) -> Vec<String> {
    let Some(diagnosis) = &report.diagnosis else { return Vec::new() };
    let parts = diagnosis.seconds.parts();
    let whole: f64 = parts.iter().map(|(_, part)| part).sum();
    let percents = parts.iter().map(|(name, part)| (name, (100.0 * part / whole).round()));
    let shares: Vec<_> = percents
        .filter(|(_, percent)| *percent > 0.0)
        .map(|(name, percent)| format!("{name} {percent}%"))
        .collect();
    let words = |label: &str, finding: &str, advice: &str| {
        [format!("{label}: {finding}"), format!("advice: {advice}")]
    };
    let mut lines = vec![format!("time: {}", shares.join(", "))];
    lines.extend(words("diagnosis", &diagnosis.finding, &diagnosis.advice));
    lines.extend(diagnosis.causes.iter().skip(1).flat_map(|it| words("also", &it.finding, &it.advice)));
    lines.extend(diagnosis.lesser_causes.iter().map(|it| format!("minor: {}", it.finding)));
    lines
}

/// A line for each run of a job that was resumed.
pub fn runs(report: &Report) -> Vec<String> {
    let line = |(number, run): (u64, &RunReport)| {
        let ending = format!("run {number}: {}", run.ending.words());
        if run.ending == RunEnding::Unknown {
            return ending;
        }
        let nodes = counted(run.node_count, "node");
        format!("{ending}, {}, {nodes}, {}", seconds(run.seconds), counted(run.failures, "failed attempt"))
    };
    (1..).zip(&report.runs).filter(|_| report.runs.len() > 1).map(line).collect()
}

pub fn strikes(report: &Report) -> Vec<String> {
    let causes =
        report.nodes.iter().flat_map(|node| node.strike_causes.iter().map(move |cause| (node, cause)));
    causes.map(|(node, cause)| format!("strike for {}: {cause}", node.name)).collect()
}

fn remark(node: &NodeReport) -> String {
    let placed = node.placement.as_ref().map(|placed| {
        let local =
            placed.local_byte_share.map(|share| format!("{}% read locally; ", (share * 100.0).floor()));
        let [brought, sent] = [placed.in_share, placed.out_share].map(|share| share * 100.0);
        format!("{}units {brought:.0}% in, {sent:.0}% out", local.unwrap_or_default())
    });
    placed.into_iter().chain(node.condition.remarks.iter().cloned()).collect::<Vec<_>>().join(", ")
}

/// The table of nodes, then the counters and the injected faults.
pub fn details(report: &Report) -> Vec<String> {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(["node", "cores", "tasks", "bytes", "busy", "rank", "strikes", ""]);
    for node in &report.nodes {
        let name = printable(&node.name).replace(['\n', '\t'], " ");
        let (bytes, busy) = (size(node.bytes), seconds(node.busy_seconds));
        let [cores, tasks, rank, strikes] =
            [node.cores.into(), node.tasks, node.rank.into(), node.strikes.into()]
                .map(|n: u64| n.to_string());
        table.add_row([name, cores, tasks, bytes, busy, rank, strikes, remark(node)]);
    }
    table
        .column_iter_mut()
        .take(7)
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let mut lines: Vec<_> = (!report.nodes.is_empty()).then(|| table.trim_fmt()).into_iter().collect();
    for (group, names) in &report.counters {
        lines.extend(names.iter().map(|(name, amount)| format!("counter {group}, {name}: {amount}")));
    }
    lines.extend(report.faults.iter().map(|fault| match fault.fired {
        0 => format!("fault {} never fired", fault.fault),
        times => format!("fault {} fired {}", fault.fault, counted(times, "time")),
    }));
    lines.extend(locality(report));
    lines
}

/// For a job with `--placement`: how much good that did, and a warning if copies are not where it says.
fn locality(report: &Report) -> Vec<String> {
    let units = report.transferred_fraction.map(|share| (share, "of units ran away from a copy"));
    let bytes =
        report.shared_fraction.map(|share| (share, "of the bytes read came from the shared filesystem"));
    let shares = units.into_iter().chain(bytes).map(|(share, what)| format!("{:.1}% {what}", share * 100.0));
    let missed = |node: &NodeReport| node.placement.as_ref().map_or(0, |placed| placed.missed_bytes);
    let lacking: Vec<_> = report.nodes.iter().filter(|node| missed(node) > 0).collect();
    let warning = if lacking.is_empty() {
        let words = "warning: nothing was read from a copy; the placement is for other nodes, or the inputs are not in \
                     it or have changed since";
        (report.shared_fraction == Some(1.0)).then(|| words.to_owned())
    } else {
        Some(format!(
            "warning: copies are missing or damaged on {}, so {} came from the shared filesystem instead; marla place \
             --rebalance makes them again",
            first_few(lacking.iter().map(|node| printable(&node.name)), 5, ", "),
            size(lacking.iter().map(|node| missed(node)).sum())
        ))
    };
    shares.chain(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_from_this_runs_units_alone() {
        let stage = StageReport {
            units: 100,
            finished_units: 60,
            reused_units: 50,
            bytes: 1_000_000_000,
            start: Some(2.0),
            ..StageReport::default()
        };
        let halfway = Progress { stage, seconds: 7.0, seconds_left: Some(20.0), workers: 2 };
        assert_eq!(progress(&halfway), "60%, 20.0 MB/s, 20 s left, 2 workers");
    }
}
