//! Reads the runs that `model.fit` names: reports, and the folders of sweeps.

use std::path::{Path, PathBuf};
use std::time::Duration;

use marla_common::cluster::EmulatedNode;
use marla_common::events::JobStatus;
use marla_common::stage::MAP;
use marla_common::text::shown;
use marla_common::{Error, IoContext, Result, checksum};
use marla_report::Report;
use marla_storage::fs;

use super::tasks::TaskTimes;
use super::timing::{Machine, Machines, Timing};
use crate::cluster_file::{ClusterFile, class_of};
use crate::results::listed_reports;

/// What is kept of one report.
pub struct FittedRun {
    pub job: String,
    pub has_bytes: bool,
    pub timing: Timing,
    pub tasks: TaskTimes,
}

pub struct FittedRuns {
    pub runs: Vec<FittedRun>,
    /// How many of the sweeps' runs were of no use.
    pub passed_over: usize,
    /// Of all the reports' bytes.
    pub checksum: u64,
}

/// Where a run's nodes were. Without a cluster they are local workers, which share the cores of one machine.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: Option<&'a ClusterFile>,
    pub local_cores: u32,
}

impl Site<'_> {
    /// `node` is the one with this number in the cluster, if there is a cluster.
    pub(super) fn machine(
        local_cores: u32,
        node: Option<(usize, &EmulatedNode)>,
        has_bytes: bool,
    ) -> Machine {
        let Some((number, node)) = node else {
            return Machine { number: 0, cores: local_cores.into(), speed: 1.0, has_fixed_shares: false };
        };
        let clock = if has_bytes { node.clock } else { 1.0 };
        Machine {
            number,
            cores: node.cores.into(),
            speed: clock * node.pace.speed_at(Duration::ZERO),
            has_fixed_shares: true,
        }
    }

    fn machines<'r>(&self, report: &'r Report, has_bytes: bool) -> Result<Machines<'r>, String> {
        let names = report.nodes.iter().map(|node| node.name.as_str());
        let machine = |(number, name): (usize, &'r str)| {
            let described = self.cluster.map(|file| {
                let group = file.groups.iter().find(|group| class_of(&group.node.name) == class_of(name));
                group.map(|group| (number, &group.node)).ok_or_else(|| format!("the cluster has no {name}"))
            });
            Ok((name, Self::machine(self.local_cores, described.transpose()?, has_bytes)))
        };
        names.enumerate().map(machine).collect()
    }

    fn run_of(&self, report: &Report) -> Result<FittedRun, String> {
        let map = report.stages.iter().find(|stage| stage.name == MAP && stage.units > 0);
        let has_bytes = map.ok_or("it has no map stage")?.bytes > 0;
        if report.status != JobStatus::Succeeded || report.reused_fraction > 0.0 || !report.faults.is_empty()
        {
            return Err("the run failed, was resumed, or had faults".into());
        }
        let machines = self.machines(report, has_bytes)?;
        Ok(FittedRun {
            job: report.job.clone(),
            has_bytes,
            timing: Timing::of(report, &machines).ok_or("its tasks were too short to time")?,
            tasks: TaskTimes::of(report, &machines),
        })
    }

    /// A report that is of no use is an error, unless it is one of a sweep that has better ones.
    pub fn read(&self, paths: &[PathBuf]) -> Result<FittedRuns> {
        let mut all = FittedRuns { runs: Vec::new(), passed_over: 0, checksum: 0 };
        for path in paths {
            let (before, mut why) = (all.runs.len(), "it holds no reports of real runs".to_owned());
            for file in reports_at(path)? {
                let bytes = fs::Limit::STORED.read(&file)?;
                all.checksum = checksum(all.checksum, &bytes);
                match self.run_of(&fs::parse_stored(&file, &bytes, Report::VERSION)?) {
                    Ok(run) => all.runs.push(run),
                    Err(reason) => (why, all.passed_over) = (reason, all.passed_over + 1),
                }
            }
            if all.runs.len() == before {
                return Err(Error::invalid(format!("nothing can be fitted to {}: {why}", shown(path)))
                    .hint("name the --report of whole runs without faults, or the folder of a marla sweep"));
            }
        }
        Ok(all)
    }
}

fn reports_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    } else if let Some(listed) = listed_reports(path)? {
        return Ok(listed);
    }
    let files = path.read_dir().doing("read", path)?.map(|entry| Ok(entry.doing("read", path)?.path()));
    let mut files = files.collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")));
    files.sort();
    Ok(files)
}
