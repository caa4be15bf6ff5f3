//! One real run: a child `marla run`, in a folder of its own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use marla_common::cluster::Cluster;
use marla_common::text::shown;
use marla_common::{Error, IoContext, Result, lock};
use marla_storage::fs;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::experiment::Experiment;
use crate::experiment::matrices::Matrices;
use crate::experiment::setting::{Place, Setting};
use crate::experiment::workload::{ITEMS, Input, MATRICES, Workload, is_counted};
use crate::{cluster_file, outputs};

/// The flags that say which nodes there are. `marla place` gets them too, so that it uses the same nodes as the run.
const NODE_FLAGS: [&str; 7] =
    ["--workers=", "--hosts=", "--ssh=", "--slurm=", "--allocations=", "--min-nodes=", "--listen="];
/// Placing is not what is measured, so emulated nodes do it this many times as fast.
const PLACING_SPEED: f64 = 1e4;

pub struct ChildRunner<'a> {
    pub program: &'a Path,
    pub experiment: &'a Experiment,
    pub scratch: PathBuf,
    pub generated: Mutex<BTreeSet<PathBuf>>,
}

fn flag(name: &str, path: &Path) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(path);
    flag
}

/// A child that is stopped if the thread which starts it ends. A run that outlived a killed sweep would disturb the next.
pub fn tethered(program: &Path, arguments: Vec<OsString>) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    // SAFETY: one system call, which allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    command
}

impl ChildRunner<'_> {
    fn marla(&self, arguments: Vec<OsString>) -> Result<()> {
        let mut command = tethered(self.program, arguments);
        let output = command.current_dir(&self.experiment.folder).output().doing("start", self.program)?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let error = said.lines().find_map(|line| line.strip_prefix("error: "));
        Err(Error::failed(error.map_or_else(|| format!("marla ended with {}", output.status), str::to_owned)))
    }

    /// Generates an input, unless an earlier run has already needed it.
    fn generate(&self, kind: &str, size: u64, matrices: Matrices, seed: u64) -> Result<PathBuf> {
        let Matrices { side, element } = matrices;
        let (ending, shape) = match kind {
            MATRICES => (
                format!("-{side}-{element}.npy"),
                vec![format!("--size={side}"), format!("--dtype={element}")],
            ),
            _ => (".txt".into(), Vec::new()),
        };
        let path = self.scratch.join(format!("{kind}-{size}-{seed}{ending}"));
        let mut generated = lock(&self.generated);
        if generated.contains(&path) {
            return Ok(path);
        } else if kind == ITEMS {
            let mut list = BufWriter::new(File::create(&path).doing("write", &path)?);
            (1..=size)
                .try_for_each(|item| writeln!(list, "{item}"))
                .and_then(|()| list.flush())
                .doing("write", &path)?;
        } else {
            let amount = format!("--{}={size}", if is_counted(kind) { "count" } else { "bytes" });
            let words = ["gen".into(), kind.into(), amount, format!("--seed={seed}")];
            self.marla(
                words.into_iter().chain(shape).map(OsString::from).chain([flag("output", &path)]).collect(),
            )?;
        }
        generated.insert(path.clone());
        Ok(path)
    }

    pub fn inputs(&self, workload: &Workload) -> Result<Vec<PathBuf>> {
        match &workload.input {
            Input::Given(paths) => Ok(paths.clone()),
            Input::Generated { kind, size } => {
                let seeds = (self.experiment.seed..).take(workload.input_count());
                seeds.map(|seed| self.generate(kind, *size, workload.matrices, seed)).collect()
            }
        }
    }

    /// Makes one run, and keeps nothing of it but the report. Returns the checksum of all that it made.
    pub fn run(&self, setting: &Setting, cluster: Option<&Cluster>, report: &Path) -> Result<u64> {
        // An earlier try's report must not pass for this one's.
        fs::discard(report);
        let folder = self.scratch.join(report.file_stem().unwrap_or_default());
        std::fs::create_dir(&folder).doing("make", &folder)?;
        let result = self.run_in(&folder, setting, cluster, report);
        fs::discard(&folder);
        result
    }

    /// Runs the job with `folder` for its output and for the files of `makes`, and returns their checksum.
    fn run_job(
        &self,
        folder: &Path,
        setting: &Setting,
        inputs: Vec<OsString>,
        extra: Vec<OsString>,
    ) -> Result<u64> {
        // `made` stands for the root of the filesystem, so that a path with `..` in it stays inside too.
        let results = folder.join("results");
        let (output, made) = (results.join("output"), results.join("made"));
        let own_folder = self.experiment.folder.canonicalize().doing("use", &self.experiment.folder)?;
        let base = made.join(own_folder.strip_prefix("/").unwrap_or(&own_folder));
        std::fs::create_dir_all(&base).doing("make", &base)?;
        let mark = setting.flags.iter().find_map(|flag| flag.strip_prefix("--placeholder=")).unwrap_or("{");
        if setting.flags.iter().any(|flag| flag.starts_with("--makes="))
            && base.to_string_lossy().contains(mark)
        {
            let message =
                format!("the files of makes cannot go to {}: `{mark}` would be replaced", shown(&base));
            return Err(Error::invalid(message + "; choose another placeholder or folder"));
        }
        let moved = |option: &String| match option.strip_prefix("--makes=") {
            Some(template) => match template.strip_prefix('/') {
                Some(from_root) => flag("makes", &made.join(from_root)),
                None => flag("makes", &base.join(template)),
            },
            None => option.into(),
        };
        let options = setting.flags.iter().map(moved).chain(extra).chain([flag("output", &output)]);
        self.marla(setting.arguments(inputs, options.collect()))?;
        outputs::checksum_of(&results, &base)
    }

    fn run_in(
        &self,
        folder: &Path,
        setting: &Setting,
        cluster: Option<&Cluster>,
        report: &Path,
    ) -> Result<u64> {
        let inputs: Vec<OsString> = self.inputs(&setting.workload)?.into_iter().map(Into::into).collect();
        let file = |name: &str| flag(name, &folder.join(name));
        let nodes = |name: &str, faster: f64| -> Result<Vec<OsString>> {
            let Some(cluster) = cluster else { return Ok(Vec::new()) };
            let path = folder.join(name);
            std::fs::write(&path, cluster_file::to_toml(cluster, faster)).doing("write", &path)?;
            Ok(vec![flag("cluster", &path)])
        };
        let mut shared = [nodes("cluster.toml", 1.0)?, vec!["--quiet".into()]].concat();
        if let Some(ranks) = &setting.ranks {
            // Each run gets a copy, because it saves its ranks there, and the next run must not start from those.
            std::fs::copy(ranks, folder.join("ranks")).doing("read", ranks)?;
        }
        let ranked = Vec::from_iter(
            (setting.ranks.is_some() || setting.place == Some(Place::Ranks)).then(|| file("ranks")),
        );
        shared.extend(ranked.clone());
        if setting.place == Some(Place::Ranks) && setting.ranks.is_none() {
            self.run_job(&folder.join("pilot"), setting, inputs.clone(), shared.clone())?;
        }
        if setting.place.is_some() {
            let launching =
                setting.flags.iter().filter(|flag| NODE_FLAGS.iter().any(|name| flag.starts_with(name)));
            let words = ["place".into(), "--quiet".into(), format!("--replicas={}", setting.replicas)];
            let words = words.iter().chain(launching).map(OsString::from).collect();
            let files = vec![flag("output", &folder.join("placement")), file("cache-dir")];
            let by_rank = if setting.place == Some(Place::Ranks) { ranked } else { Vec::new() };
            self.marla(
                [words, inputs.clone(), files, by_rank, nodes("placing.toml", PLACING_SPEED)?].concat(),
            )?;
            shared.push(file("placement"));
        }
        self.run_job(folder, setting, inputs, [shared, vec![flag("report", report)]].concat())
    }
}
