//! Whether runs that compute the same thing have given the same output.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use marla_common::text::{counted, first_few};

use super::store::{Run, Store};
use crate::experiment::Experiment;
use crate::experiment::setting::Setting;

const MOST_NAMED: usize = 3;

/// The runs of one computation, by their checksums.
type Outputs<'a> = BTreeMap<&'a str, Vec<(&'a Setting, &'a Run)>>;

pub struct Agreement<'a> {
    /// For each computation with several runs, the checksum that more of them have than any other, if there is one.
    usual: HashMap<u64, Option<&'a str>>,
    /// A sentence for each computation whose runs differ.
    pub complaints: Vec<String>,
}

impl<'a> Agreement<'a> {
    pub fn of(experiment: &'a Experiment, store: &'a Store) -> Self {
        let mut computations: BTreeMap<u64, Outputs> = BTreeMap::new();
        for setting in &experiment.settings {
            for run in store.runs_of(experiment, setting) {
                let Some(checksum) = &run.checksum else { continue };
                computations
                    .entry(setting.computation)
                    .or_default()
                    .entry(checksum)
                    .or_default()
                    .push((setting, run));
            }
        }
        let mut agreement = Self { usual: HashMap::new(), complaints: Vec::new() };
        for (computation, outputs) in computations {
            let mut outputs = Vec::from_iter(outputs);
            outputs.sort_by_key(|(_, runs)| Reverse(runs.len()));
            let count: usize = outputs.iter().map(|(_, runs)| runs.len()).sum();
            let has_usual = outputs.get(1).is_none_or(|(_, next)| next.len() < outputs[0].1.len());
            if count > 1 {
                agreement.usual.insert(computation, has_usual.then_some(outputs[0].0));
            }
            if outputs.len() > 1 {
                let odd = outputs[usize::from(has_usual)..].iter().flat_map(|(_, runs)| runs);
                let named = odd.map(|(setting, run)| experiment.describe_run(setting, run.repeat));
                agreement.complaints.push(format!(
                    "{} of the same job and input gave {} different outputs; look at {}",
                    counted(count as u64, "run"),
                    outputs.len(),
                    first_few(named, MOST_NAMED, "; "),
                ));
            }
        }
        agreement
    }

    /// `None` if there is nothing to compare.
    pub fn holds_for(&self, setting: &Setting, run: &Run) -> Option<bool> {
        Some(*self.usual.get(&setting.computation)? == Some(run.checksum.as_deref()?))
    }
}
