//! What a results folder keeps: `sweep.json`, and a line of `runs.jsonl` for every run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use marla_common::text::shown;
use marla_common::{Error, IoContext, Result};
use marla_dependencies::DependencyRecord;
use marla_report::Report;
use marla_storage::fs;
use serde::{Deserialize, Serialize};

use super::version_1;
use crate::experiment::setting::Setting;
use crate::experiment::{Experiment, Purpose};

const VERSION: u32 = 1;
const MANIFEST: &str = "sweep.json";
const RUNS: &str = "runs.jsonl";
const REPORTS: &str = "reports";

pub fn read_report(path: &Path) -> Result<Report> {
    fs::parse_stored(path, &fs::Limit::STORED.read(path)?, Report::VERSION)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Measured,
    /// Real work, on paced nodes or with injected faults.
    Emulated,
    #[default]
    Simulated,
}

impl Mode {
    pub fn name(self) -> &'static str {
        ["measured", "emulated", "simulated"][self as usize]
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Run {
    pub setting: String,
    pub repeat: u32,
    pub seed: u64,
    pub mode: Mode,
    /// In seconds since 1970.
    pub started: f64,
    pub error: Option<String>,
    pub measures: BTreeMap<String, f64>,
    /// Of all that a real run made. It begins with a letter, so that no spreadsheet takes it for a number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// For each second, the ratio of the two watched classes' speeds: as it really was, by their ranks, and by their
    /// first ranks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub speeds: Vec<[f64; 3]>,
}

impl Run {
    pub fn report_name(&self) -> String {
        format!("{}-{}.json", self.setting, self.repeat)
    }
}

/// The machine and the build of marla that ran the sweep.
#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub release: String,
    /// The checksum of the program, which tells builds of one release apart.
    pub program: String,
    pub host: String,
    pub system: String,
    pub processor: String,
    pub cores: u32,
    pub memory: u64,
    pub at_once: u32,
}

/// Settings that depend on the same files, with the record of how those files were.
#[derive(Clone, Serialize, Deserialize)]
pub struct DependencyGroup {
    pub settings: BTreeSet<String>,
    pub record: DependencyRecord,
}

/// One start of the command.
#[derive(Serialize, Deserialize)]
struct Start {
    started: u64,
    machine: Machine,
    seed: u64,
    /// The sweep file, and the cluster files by the names that it gives them.
    file: String,
    clusters: BTreeMap<String, String>,
    notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct SweepManifest {
    version: u32,
    command: Purpose,
    starts: Vec<Start>,
    /// The first release did not store this; see `version_1`.
    #[serde(default)]
    dependencies: Vec<DependencyGroup>,
}

pub struct Store {
    folder: PathBuf,
    manifest: SweepManifest,
    /// Locked for as long as the sweep runs.
    log: File,
    /// By setting, repeat and seed. A later line replaces an earlier one.
    runs: HashMap<(String, u32, u64), Run>,
}

fn read_manifest(folder: &Path, command: Purpose) -> Result<SweepManifest> {
    let (path, name) = (folder.join(MANIFEST), shown(folder));
    let refused = |why: &str| Error::invalid(format!("{name} {why}")).hint("give another folder with -o");
    let Some(bytes) = fs::read_if_present(&path)? else {
        let mut entries = folder.read_dir().doing("read", folder)?.flatten();
        return match entries.any(|entry| entry.file_name() != RUNS) {
            true => Err(refused("holds other files, and no sweep's results")),
            false => {
                Ok(SweepManifest { version: VERSION, command, starts: Vec::new(), dependencies: Vec::new() })
            }
        };
    };
    let manifest: SweepManifest = fs::parse_stored(&path, &bytes, VERSION)?;
    match manifest.command {
        same if same == command => Ok(manifest),
        Purpose::Sweep => Err(refused("holds real runs, which must not mix with simulated ones")),
        _ => Err(refused("holds simulated runs, which must not mix with real ones")),
    }
}

impl Store {
    pub fn open(folder: &Path, experiment: &Experiment, machine: Machine) -> Result<Self> {
        std::fs::create_dir_all(folder).doing("make", folder)?;
        let folder = std::path::absolute(folder).doing("use", folder)?;
        let (mut manifest, path) = (read_manifest(&folder, experiment.purpose)?, folder.join(RUNS));
        let mut log =
            File::options().read(true).append(true).create(true).open(&path).doing("write", &path)?;
        // Some network filesystems have no locks; a sweep should run there all the same.
        if let Err(TryLockError::WouldBlock) = log.try_lock() {
            let error = Error::invalid(format!("another sweep is running in {}", shown(&folder)));
            return Err(error.hint("wait for it, or give another folder with -o"));
        }
        let mut lines = Vec::new();
        log.read_to_end(&mut lines).doing("read", &path)?;
        // A kill may have cut the last line short. That run is done again.
        if lines.last().is_some_and(|&byte| byte != b'\n') {
            log.write_all(b"\n").doing("write", &path)?;
        }
        let stored =
            lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Run>(line).ok());
        let stored = stored.map(|run| version_1::with_todays_measures(run, &folder.join(REPORTS)));
        let runs = stored.map(|run| ((run.setting.clone(), run.repeat, run.seed), run)).collect();
        manifest.starts.push(Start {
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            machine,
            seed: experiment.seed,
            file: experiment.text.clone(),
            clusters: experiment.clusters.clone(),
            notes: experiment.notes.clone(),
        });
        fs::save(&folder.join(MANIFEST), &fs::to_json(&manifest))?;
        Ok(Self { folder, manifest, log, runs })
    }

    /// One for each start.
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.manifest.starts.iter().map(|start| &start.machine)
    }

    pub fn dependencies(&self) -> &[DependencyGroup] {
        &self.manifest.dependencies
    }

    pub fn save_dependencies(&mut self, groups: Vec<DependencyGroup>) -> Result<()> {
        self.manifest.dependencies = groups;
        fs::save(&self.folder.join(MANIFEST), &fs::to_json(&self.manifest))
    }

    pub fn discard_runs(&mut self) -> Result<()> {
        self.runs.clear();
        self.log.set_len(0).doing("write", self.folder.join(RUNS))
    }

    /// Makes the runs survive a power loss, as the tables that are made of them do.
    pub fn flush(&self) -> Result<()> {
        fs::flush(&self.log).doing("write", self.folder.join(RUNS))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The path of a subfolder. It is created only for real runs, since simulated ones write nothing there.
    fn subfolder(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        if self.manifest.command == Purpose::Sweep {
            std::fs::create_dir_all(&path).doing("make", &path)?;
        }
        Ok(path)
    }

    pub fn reports(&self) -> Result<PathBuf> {
        self.subfolder(REPORTS)
    }

    /// An empty folder for runs to work in. It gets a new name each time, because a killed sweep's last run may still
    /// be using the old one.
    pub fn scratch(&self) -> Result<PathBuf> {
        const PREFIX: &str = "scratch-";
        let entries = self.folder.read_dir().doing("read", &self.folder)?.flatten();
        let old = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
        old.for_each(|entry| fs::discard(&entry.path()));
        self.subfolder(&format!("{PREFIX}{}", std::process::id()))
    }

    pub fn add(&mut self, run: Run) -> Result<()> {
        let path = self.folder.join(RUNS);
        let mut line = serde_json::to_vec(&run).doing("write", &path)?;
        line.push(b'\n');
        self.log.write_all(&line).doing("write", &path)?;
        self.runs.insert((run.setting.clone(), run.repeat, run.seed), run);
        Ok(())
    }

    pub fn run(&self, experiment: &Experiment, setting: &Setting, repeat: u32) -> Option<&Run> {
        self.runs.get(&(setting.id.clone(), repeat, experiment.seed_of(repeat)))
    }

    pub fn runs_of(&self, experiment: &Experiment, setting: &Setting) -> Vec<&Run> {
        (1..=experiment.repeats).filter_map(|repeat| self.run(experiment, setting, repeat)).collect()
    }
}
