//! Turns the keys of one cell of the grid into a setting. A file that several settings name is read only once.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use marla_common::cluster::{Cluster, EmulatedNode, Pace};
use marla_common::fault::MASTER;
use marla_common::options::{MOST_LOCAL_WORKERS, RunOptions};
use marla_common::{Error, Result, checksum, defaults};
use toml::Value;

use super::baseline::{self, WORK, Work};
use super::command_line::CommandLine;
use super::fits::{self, Fits};
use super::grid::Axis;
use super::keys::{self, Entries, Keys};
use super::mix::InMix;
use super::nodes::{self, MOST_SIMULATED_NODES, OutsideLoad};
use super::purpose::Purpose;
use super::setting::{Place, Setting};
use super::workload::{Shape, Workload};
use crate::cluster_file::ClusterFile;
use crate::fit::Site;
use crate::toml_file::TomlFile;

/// The sweep sets these itself, so that every run starts fresh.
const RESERVED: [&str; 9] =
    ["output", "report", "results", "job-dir", "overwrite", "fresh", "resume", "update", "quiet"];

const NOT_SIMULATED: [&str; 10] = [
    "min-nodes",
    "buffer-size",
    "sync",
    "verify",
    "ranks",
    "placement",
    "hosts",
    "slurm",
    "timeout",
    "memory-per-run",
];

fn place(value: &Value) -> Result<Option<Place>, String> {
    match value.as_str() {
        Some("none") => Ok(None),
        Some("even") => Ok(Some(Place::Even)),
        Some("ranks") => Ok(Some(Place::Ranks)),
        Some("tarazu") => Ok(Some(Place::Tarazu)),
        _ => Err("it takes none, even, ranks or tarazu".into()),
    }
}

pub(super) struct SettingReader<'a> {
    file: &'a TomlFile,
    folder: &'a Path,
    purpose: Purpose,
    is_simulated: bool,
    command_line: &'a dyn CommandLine,
    clusters: HashMap<PathBuf, Rc<ClusterFile>>,
    fits: Fits,
}

impl<'a> SettingReader<'a> {
    pub fn new(file: &'a TomlFile, folder: &'a Path, purpose: Purpose, line: &'a dyn CommandLine) -> Self {
        let (clusters, fits) = Default::default();
        Self {
            file,
            folder,
            purpose,
            is_simulated: purpose != Purpose::Sweep,
            command_line: line,
            clusters,
            fits,
        }
    }

    pub fn cluster_texts(&self) -> BTreeMap<String, String> {
        let name = |path: &Path| path.strip_prefix(self.folder).unwrap_or(path).display().to_string();
        self.clusters.iter().map(|(path, cluster)| (name(path), cluster.file.text().to_owned())).collect()
    }

    pub fn notes(self) -> Vec<String> {
        self.fits.notes()
    }

    fn path(&self, keys: &mut Keys, key: &str) -> Result<Option<PathBuf>> {
        Ok(keys.take(key, keys::text)?.map(|path| self.folder.join(path)))
    }

    /// Returns `None` for a setting that has more nodes than `total-nodes`.
    pub fn setting(
        &mut self,
        axes: &[Axis],
        choices: Vec<usize>,
        entries: Entries,
    ) -> Result<Option<Setting>> {
        let mut keys = Keys::new(self.file, entries);
        self.refuse_unsupported(&keys)?;
        keys.peek("job", keys::text)?
            .map_or(Ok(()), |job| self.command_line.check_job(&job))
            .map_err(|error| keys.blame("job", error))?;
        let workload = Workload::take(&mut keys, self.folder)?;
        let given_sizes = workload.given_sizes().map_err(|error| keys.blame("inputs", error))?;
        let cluster_path = self.path(&mut keys, "cluster")?;
        let cluster_file = cluster_path.as_ref().map(|path| self.cluster_file(path)).transpose();
        let cluster_file = cluster_file.map_err(|error| keys.blame("cluster", error))?;
        let mut cluster = None;
        if let Some(file) = &cluster_file {
            let Some(groups) = nodes::counted_groups(&mut keys, file)? else { return Ok(None) };
            let most = if self.is_simulated { MOST_SIMULATED_NODES } else { MOST_LOCAL_WORKERS as usize };
            cluster = Some(file.expand(&groups, most).map_err(|error| keys.blame("cluster", error))?);
        }
        let (fitted_runs, mut fitting, mut fit_sum) = (fits::take_paths(&mut keys, self.folder)?, None, 0);
        if self.is_simulated && !fitted_runs.is_empty() {
            let site = Site { cluster: cluster_file.as_deref(), local_cores: self.command_line.cores() };
            let (found, sum) = self.fits.fitting(&keys, fitted_runs, site, &workload.job)?;
            (fitting, fit_sum) = (Some(found), sum);
        }
        let fitted = fitting.as_ref().map(|fitting| fitting.fit.model).unwrap_or_default();
        let mut setting = Setting {
            id: self.id(&keys, &(given_sizes, cluster_file.as_ref().map(|file| file.file.text()), fit_sum)),
            choices,
            fitting,
            roots: Default::default(),
            computation: 0,
            capacity: None,
            work: Work::take(&mut keys, &workload, self.is_simulated || cluster.is_some())?,
            mix: InMix::take(&mut keys, axes)?,
            model: fitted.overridden(&mut keys)?,
            load: OutsideLoad::take(&mut keys)?,
            ranks: self.path(&mut keys, "ranks")?,
            place: keys.take("place", place)?.flatten(),
            replicas: keys.take("replicas", keys::count(1..=64))?.unwrap_or(1) as usize,
            watch: keys.take("watch", |value| {
                keys::texts(value)?.try_into().map_err(|_| "it takes two classes of nodes".into())
            })?,
            flags: self.flags(&keys, &workload.job)?,
            workload,
            cluster,
            options: RunOptions::default(),
            shape: Shape::default(),
        };
        setting.options = self.options(&keys, &setting)?;
        setting.computation = self.computation(&setting);
        let capacity = |cluster| baseline::capacity(cluster, setting.options.cores, &setting.workload.job);
        setting.capacity = setting.cluster.as_ref().map(capacity);
        if self.is_simulated {
            self.ready_to_simulate(&keys, &mut setting)?
        } else {
            self.ready_to_run(&keys, &mut setting)?
        }
        check_names(&keys, &setting).map(|()| Some(setting))
    }

    fn refuse_unsupported(&self, keys: &Keys) -> Result<()> {
        let has_cluster = keys.all.contains_key("cluster");
        for (key, entry) in &keys.all {
            let key = key.as_str();
            let why = if RESERVED.contains(&key) {
                "the sweep sets this itself for every run; leave it out"
            } else if self.is_simulated && NOT_SIMULATED.contains(&key) && entry.value != false.into() {
                "the simulator does not model this; leave it out, or use marla sweep"
            } else if !self.is_simulated
                && (entry.varies && key.starts_with("model.")
                    || key == "place" && entry.value == "tarazu".into())
            {
                "this exists only in simulation; leave it out, or use marla simulate"
            } else if self.purpose != Purpose::Simulate && key.starts_with("pool.") {
                "only marla simulate runs a mix of jobs; leave it out, or use that"
            } else if has_cluster && ["workers", "hosts", "slurm"].contains(&key) {
                "the cluster already says which nodes there are; give one of the two"
            } else if !has_cluster
                && ["nodes.", "load.", "total-nodes", "watch"].iter().any(|k| key.starts_with(k))
            {
                "this needs cluster = \"FILE\""
            } else {
                continue;
            };
            return Err(keys.mistake(key, why));
        }
        Ok(())
    }

    fn cluster_file(&mut self, path: &Path) -> Result<Rc<ClusterFile>> {
        if !self.clusters.contains_key(path) {
            self.clusters.insert(path.to_owned(), Rc::new(ClusterFile::read(path)?));
        }
        Ok(self.clusters[path].clone())
    }

    /// A hash of the setting's keys and the files that they name. Stored runs are found by it, so it must never be
    /// computed differently.
    fn id(&self, keys: &Keys, named_files: &impl serde::Serialize) -> String {
        let matters = |key: &str| key != WORK && (self.is_simulated || !key.starts_with("model."));
        let values: Vec<_> =
            keys.all.iter().filter(|(key, _)| matters(key)).map(|(key, entry)| (key, &entry.value)).collect();
        format!("s{:016x}", checksum(0, &serde_json::to_vec(&(values, named_files)).unwrap_or_default()))
    }

    fn computation(&self, Setting { workload, flags, .. }: &Setting) -> u64 {
        let mut hasher = DefaultHasher::new();
        workload.hash(&mut hasher);
        flags
            .iter()
            .filter(|flag| !self.command_line.is_run_option(flag))
            .for_each(|flag| flag.hash(&mut hasher));
        hasher.finish()
    }

    /// Turns every key that no part of the lab has taken into a flag of the job.
    fn flags(&self, keys: &Keys, job: &str) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for (key, entry) in keys.untaken() {
            // The child runs in the sweep file's folder, but this process reads these two files too, so it needs
            // their full paths.
            let path = entry.value.as_str().filter(|_| key == "hosts" || key == "placement");
            let path = path.map(|path| self.folder.join(path)).filter(|path| path.is_file());
            values.push((
                key.clone(),
                path.map_or(entry.value.clone(), |path| path.display().to_string().into()),
            ));
        }
        let flags = |(key, value): &(String, Value)| {
            self.command_line.flags(job, key, value).map_err(|error| keys.blame(key, error))
        };
        Ok(values.iter().map(flags).collect::<Result<Vec<_>>>()?.concat())
    }

    fn options(&self, keys: &Keys, setting: &Setting) -> Result<RunOptions> {
        // The command line is not told about the lab's own nodes. `check_names` checks the faults against those.
        let nodes = match (&setting.cluster, self.is_simulated && !keys.all.contains_key("workers")) {
            (Some(_), _) => Some("--workers=0".to_owned()),
            (None, lacks_workers) => lacks_workers.then(|| "--workers=1".to_owned()),
        };
        let flags: Vec<_> = setting.flags.iter().cloned().chain(nodes).collect();
        self.command_line.resolve(&setting.workload.job, &flags).map_err(|error| blame_flag(keys, error))
    }

    fn ready_to_run(&self, keys: &Keys, setting: &mut Setting) -> Result<()> {
        let inputs = setting.workload.input_count();
        let arguments = setting.arguments(
            vec!["IN".to_owned(); inputs],
            [&setting.flags[..], &["--output=OUT".into()]].concat(),
        );
        self.command_line.check(&arguments).map_err(|error| blame_flag(keys, error))?;
        let command = &setting.workload.command;
        let blame =
            |error| if command.is_empty() { blame_flag(keys, error) } else { keys.blame("command", error) };
        let (programs, roots) = self.command_line.programs(self.folder, setting).map_err(blame)?;
        setting.roots = roots;
        // Runs of another version of a program must not share a row with these.
        let stamps: Vec<_> = programs.iter().map(|program| program.stamp).collect();
        if !stamps.is_empty() {
            setting.id = self.id(keys, &(&setting.id, stamps));
        }
        Ok(())
    }

    fn ready_to_simulate(&self, keys: &Keys, setting: &mut Setting) -> Result<()> {
        setting.workload.matrices.ensure_small(keys)?;
        setting.shape = setting
            .workload
            .shape(|bytes| self.command_line.matmul_unit_bytes(bytes))
            .map_err(|error| keys.blame("size", error))?;
        let Setting { model, shape, options, cluster, .. } = setting;
        if let Some(fault) = options.faults.iter().find(|fault| !crate::simulator::is_modelled(fault)) {
            let error = keys.mistake("fault", &format!("the simulator does not model {}", fault.written));
            return Err(error.hint(
                "it models a node's fail, flaky, crash, hang, slow, drop and mute; others need real runs",
            ));
        }
        if setting.fitting.as_ref().is_some_and(|it| it.fit.model.rate.is_some() != (shape.bytes > 0)) {
            return Err(
                keys.mistake("model.fit", "items and bytes cannot be compared; fit to runs of this job")
            );
        }
        let lacking = match shape.bytes {
            0 => model.unit_cost.is_zero().then_some("model.unit-cost"),
            _ => (cluster.is_none() && model.rate.is_none()).then_some("a cluster, model.rate"),
        };
        if let Some(lacking) = lacking {
            let error = Error::invalid("nothing says how long this job's units take");
            return Err(keys.blame("job", error.hint(format!("give {lacking} or model.fit = \"REPORT\""))));
        }
        let workers = keys.peek("workers", keys::count(1..=MOST_LOCAL_WORKERS.into()))?.unwrap_or(1) as u32;
        cluster.get_or_insert_with(|| local_workers(workers, self.command_line.cores()));
        setting.simulate_with(setting.model);
        Ok(())
    }
}

/// Blames an error about a whole command line on the last key in the file that the error mentions.
fn blame_flag(keys: &Keys, error: Error) -> Error {
    let is_named =
        |key: &str| error.message.split([' ', '\'', '=', ':']).any(|word| word == format!("--{key}"));
    let named = keys.all.iter().filter(|(key, _)| is_named(key)).max_by_key(|(_, entry)| entry.offset);
    keys.blame(named.map_or("job", |(key, _)| key), error)
}

fn check_names(keys: &Keys, setting: &Setting) -> Result<()> {
    let Some(cluster) = &setting.cluster else { return Ok(()) };
    let mut faults = setting.options.faults.iter();
    if let Some(fault) = faults.find(|fault| fault.node != MASTER && cluster.node(&fault.node).is_none()) {
        let (first, last) = (&cluster.nodes[0].name, &cluster.nodes[cluster.nodes.len() - 1].name);
        let error = keys.mistake("fault", &format!("there is no node called {}", fault.node));
        return Err(error.hint(format!("this setting has {first} to {last}")));
    }
    match setting.watch.iter().flatten().find(|class| !setting.may_have_class(class)) {
        Some(class) => Err(keys.mistake("watch", &format!("the cluster has no class called {class}"))),
        None => Ok(()),
    }
}

/// The model of `--workers N` on a machine with `cores`. If there are more workers than cores, each gets a part of
/// one.
fn local_workers(count: u32, cores: u32) -> Cluster {
    let speeds = vec![(Default::default(), (f64::from(cores) / f64::from(count)).min(1.0))];
    let worker = |(name, cores)| EmulatedNode {
        name,
        rack: String::new(),
        cores,
        clock: 1.0,
        pace: Pace { bytes_per_second: 1.0, speeds: speeds.clone() },
    };
    Cluster { nodes: defaults::local_workers(count, cores).map(worker).collect() }
}
