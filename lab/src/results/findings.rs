//! The measures of the stored runs, with those that follow from comparing runs. Tables and plots read them here.

use std::collections::BTreeSet;

use super::agreement::Agreement;
use super::store::{Run, Store};
use crate::experiment::Experiment;
use crate::experiment::setting::Setting;
use crate::measures::{
    AGAINST_BASELINE, COUNTER, EFFICIENCY, IDEAL_SPEEDUP, OF_RUN, SECONDS, SPEEDUP, TOTAL_CORES,
};
use crate::statistics::Summary;

/// A program may make up any number of counters, and each would be a column.
pub const MOST_COUNTERS_IN_TABLES: usize = 200;

pub struct Findings<'a> {
    pub experiment: &'a Experiment,
    pub store: &'a Store,
    pub agreement: Agreement<'a>,
    /// The measures that some run has, apart from those that every run may have.
    occasional: BTreeSet<&'a str>,
}

impl<'a> Findings<'a> {
    pub fn of(experiment: &'a Experiment, store: &'a Store) -> Self {
        let runs = experiment.settings.iter().flat_map(|setting| store.runs_of(experiment, setting));
        let names = runs.flat_map(|run| run.measures.keys()).map(String::as_str);
        let occasional = names.filter(|name| OF_RUN.iter().all(|(usual, _)| usual != name)).collect();
        Self { experiment, store, agreement: Agreement::of(experiment, store), occasional }
    }

    pub fn runs(&self, setting: &Setting) -> Vec<&'a Run> {
        self.store.runs_of(self.experiment, setting)
    }

    pub fn all_runs(&self) -> impl Iterator<Item = (&'a Setting, &'a Run)> {
        let of_setting = |setting| self.runs(setting).into_iter().map(move |run| (setting, run));
        self.experiment.settings.iter().flat_map(of_setting)
    }

    pub fn counters(&self) -> impl Iterator<Item = &'a str> {
        self.occasional.iter().copied().filter(|name| name.starts_with(COUNTER))
    }

    /// In the order of the tables' columns.
    pub fn measures(&self) -> Vec<&'a str> {
        let compared = AGAINST_BASELINE.iter().filter(|_| !self.experiment.baseline.is_empty());
        let others = self.occasional.iter().copied().filter(|name| !name.starts_with(COUNTER));
        let usual = OF_RUN[..1].iter().chain(compared).chain(&OF_RUN[1..]).map(|&(name, _)| name);
        usual.chain(others).chain(self.counters().take(MOST_COUNTERS_IN_TABLES)).collect()
    }

    /// How many times as fast `run` was as the same repeat of `other`.
    pub fn times_as_fast(&self, run: &Run, other: &Setting) -> Option<f64> {
        let other = self.store.run(self.experiment, other, run.repeat)?;
        Some(other.measures.get(SECONDS)? / run.measures.get(SECONDS)?)
    }

    /// How many times the work of its baseline a setting has.
    pub fn work_ratio(&self, setting: &Setting) -> Option<f64> {
        setting.work.over(&self.experiment.baseline_of(setting)?.work)
    }

    /// It is a ratio of work done in a second, so one ideal holds whether or not the work grows with the cores.
    fn speedup(&self, setting: &Setting, run: &Run) -> Option<f64> {
        Some(self.work_ratio(setting)? * self.times_as_fast(run, self.experiment.baseline_of(setting)?)?)
    }

    fn ideal_speedup(&self, setting: &Setting, run: &Run) -> Option<f64> {
        let baseline = self.experiment.baseline_of(setting)?;
        match (setting.capacity, baseline.capacity) {
            (Some(own), Some(other)) => Some(own / other),
            (None, None) => {
                let other = self.store.run(self.experiment, baseline, run.repeat)?;
                Some(run.measures.get(TOTAL_CORES)? / other.measures.get(TOTAL_CORES)?)
            }
            _ => None,
        }
    }

    pub fn value(&self, setting: &Setting, run: &Run, measure: &str) -> Option<f64> {
        let value = match measure {
            SPEEDUP => self.speedup(setting, run),
            IDEAL_SPEEDUP => self.ideal_speedup(setting, run),
            EFFICIENCY => Some(self.speedup(setting, run)? / self.ideal_speedup(setting, run)?),
            _ => run.measures.get(measure).copied(),
        };
        // A program reports nothing of a counter that it never adds to.
        let is_zero =
            || measure.starts_with(COUNTER) && run.error.is_none() && self.occasional.contains(measure);
        value.or_else(|| is_zero().then_some(0.0)).filter(|value| value.is_finite())
    }

    pub fn summary(&self, setting: &Setting, measure: &str) -> Option<Summary> {
        Summary::of(self.runs(setting).into_iter().filter_map(|run| self.value(setting, run, measure)))
    }

    /// What the measure would be if the job scaled perfectly from its baseline.
    pub fn ideal(&self, setting: &Setting, measure: &str) -> Option<f64> {
        let ideal_speedup = || Some(self.summary(setting, IDEAL_SPEEDUP)?.mean);
        match measure {
            SPEEDUP => ideal_speedup(),
            EFFICIENCY => Some(1.0),
            SECONDS => {
                let baseline = self.summary(self.experiment.baseline_of(setting)?, SECONDS)?;
                Some(baseline.mean * self.work_ratio(setting)? / ideal_speedup()?)
            }
            _ => None,
        }
    }
}
