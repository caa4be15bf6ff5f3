//! The sweep file, which `sweep`, `simulate` and `plan` all read. Every mistake in it is found here.

mod baseline;
mod command_line;
mod fits;
mod grid;
mod keys;
pub(crate) mod matrices;
pub(crate) mod mix;
pub(crate) mod model;
pub(crate) mod nodes;
pub(crate) mod plot;
mod purpose;
mod reader;
pub mod setting;
pub(crate) mod workload;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use marla_common::text::grouped;
use marla_common::threads::map_on_threads;
use marla_common::{Error, IoContext, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::{Spanned, Table};

use crate::toml_file::TomlFile;
pub use command_line::CommandLine;
use grid::Grid;
pub(crate) use grid::{Axis, Choice};
use plot::{Plot, PlotToml};
pub use purpose::Purpose;
use reader::SettingReader;
use setting::Setting;

const MOST_RUNS: u64 = 1_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SweepToml {
    title: Option<String>,
    repeats: Option<Spanned<u32>>,
    seed: Option<u32>,
    baseline: Option<Spanned<Table>>,
    #[serde(default)]
    titles: BTreeMap<Spanned<String>, String>,
    #[serde(default)]
    plot: Vec<Spanned<PlotToml>>,
    // `Grid` reads these three by itself, since it needs to know the line of every value.
    #[serde(rename = "set")]
    _set: Option<IgnoredAny>,
    #[serde(rename = "grid")]
    _grid: Option<IgnoredAny>,
    #[serde(rename = "upgrade")]
    _upgrade: Option<IgnoredAny>,
}

pub struct Experiment {
    pub(crate) purpose: Purpose,
    pub(crate) text: String,
    /// The folder that relative paths in the file start from.
    pub(crate) folder: PathBuf,
    /// The texts of the cluster files.
    pub(crate) clusters: BTreeMap<String, String>,
    pub(crate) title: String,
    pub(crate) repeats: u32,
    pub(crate) seed: u64,
    pub(crate) axes: Vec<Axis>,
    /// In the order of their choices.
    pub(crate) settings: Vec<Setting>,
    /// The axes on which a setting's baseline differs from it, each with the baseline's choice. Empty if there is none.
    pub(crate) baseline: Vec<(usize, usize)>,
    pub(crate) plots: Vec<Plot>,
    /// What the user should be told about the file: fitted parameters, and settings that were left out.
    pub notes: Vec<String>,
}

impl Experiment {
    pub fn read(path: &Path, purpose: Purpose, command_line: &dyn CommandLine) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let is_cluster = || file.parse::<toml::Table>().is_ok_and(|table| table.contains_key("nodes"));
        let as_cluster = |error: Error| {
            error.hint("this is a cluster file; a sweep file names it under [set], as cluster = \"FILE\"")
        };
        let written: SweepToml =
            file.parse().map_err(|error| if is_cluster() { as_cluster(error) } else { error })?;
        let folder = std::path::absolute(path).doing("read", path)?.with_file_name("");
        let mut grid = Grid::read(&file, purpose)?;
        let (repeats, at) = written.repeats.map_or((3, 0), |count| (*count.get_ref(), count.span().start));
        if !(1..=MOST_RUNS).contains(&grid.size().saturating_mul(repeats.into())) {
            let rule = format!("settings times repeats must be from 1 to {}", grouped(MOST_RUNS));
            return Err(file.error_at(at, &rule));
        }
        let mut reader = SettingReader::new(&file, &folder, purpose, command_line);
        let mut settings = Vec::new();
        for (choices, entries) in grid.combinations() {
            settings.extend(reader.setting(&grid.axes, choices, entries)?);
        }
        mix::tie_ids_together(&mut settings);
        let (clusters, mut notes) = (reader.cluster_texts(), reader.notes());
        match grid.size() - settings.len() as u64 {
            0 => {}
            _ if settings.is_empty() => {
                return Err(file.error_at(0, "every setting has more nodes than total-nodes"));
            }
            count => notes.push(format!("left out {count} settings with more nodes than total-nodes")),
        }
        let unit = settings[0].workload.size_unit();
        if let Some(axis) = grid.axes.iter_mut().find(|axis| axis.name == "size" && axis.lists_own_key())
            && settings.iter().all(|setting| setting.workload.size_unit() == unit)
        {
            axis.title = format!("size ({unit})");
        }
        for (name, title) in written.titles {
            let place = grid::axis_index(&grid.axes, name.get_ref());
            grid.axes[place.map_err(|why| file.error_at(name.span().start, &why))?].title = title;
        }
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut experiment = Self {
            purpose,
            text: file.text().to_owned(),
            title: written.title.unwrap_or_else(stem),
            repeats,
            seed: written.seed.unwrap_or(1).into(),
            baseline: Vec::new(),
            plots: Vec::new(),
            folder,
            clusters,
            axes: grid.axes,
            settings,
            notes,
        };
        if let Some(chosen) = &written.baseline {
            experiment.baseline = baseline::read(&file, chosen, &experiment.axes)?;
            baseline::ensure_comparable(&experiment)
                .map_err(|error| file.blame(chosen.span().start, error))?;
        }
        experiment.plots = plot::checked(&file, &written.plot, &experiment)?;
        // This simulates every setting that has a fit, so it comes after all the checks.
        let models =
            map_on_threads(&experiment.settings, command_line.cores() as usize, crate::fit::calibrate);
        for (setting, model) in experiment.settings.iter_mut().zip(models) {
            model.into_iter().for_each(|model| setting.simulate_with(model));
        }
        Ok(experiment)
    }

    /// The setting with these choices on these axes, and those of `setting` on the others.
    pub(crate) fn setting_like(&self, setting: &Setting, changes: &[(usize, usize)]) -> Option<&Setting> {
        let mut choices = setting.choices.clone();
        changes.iter().for_each(|&(axis, choice)| choices[axis] = choice);
        self.settings.binary_search_by(|other| other.choices.cmp(&choices)).ok().map(|at| &self.settings[at])
    }

    pub(crate) fn baseline_of(&self, setting: &Setting) -> Option<&Setting> {
        self.setting_like(setting, &self.baseline).filter(|_| !self.baseline.is_empty())
    }

    /// Within one repeat every setting has the same seed, so that all of them meet the same random events.
    pub(crate) fn seed_of(&self, repeat: u32) -> u64 {
        self.seed + u64::from(repeat) - 1
    }

    pub(crate) fn labels<'a>(&'a self, setting: &'a Setting) -> impl Iterator<Item = &'a str> {
        self.axes.iter().zip(&setting.choices).map(|(axis, &choice)| axis.choices[choice].label.as_str())
    }

    pub(crate) fn describe(&self, setting: &Setting) -> String {
        let labelled = self.axes.iter().zip(self.labels(setting));
        let parts: Vec<_> = labelled.map(|(axis, label)| format!("{} {label}", axis.name)).collect();
        if parts.is_empty() { "the one setting".into() } else { parts.join(", ") }
    }

    pub(crate) fn describe_run(&self, setting: &Setting, repeat: u32) -> String {
        format!("{}, repeat {repeat}", self.describe(setting))
    }
}
