//! Checks that a sweep's stored runs are still valid: that their inputs, and the files that their commands name, have
//! not changed.

use std::collections::BTreeSet;
use std::path::Path;

use marla_common::text::{first_few, shown};
use marla_common::{Error, Result};
use marla_dependencies::{DependencyRecord, Moment, Roots};

use super::store::{DependencyGroup, Store};
use super::version_1;
use crate::experiment::Experiment;
use crate::experiment::setting::Setting;

fn roots_in(folder: &Path, setting: &Setting) -> Roots {
    Roots { output: folder.to_owned(), own: vec![folder.to_owned()], ..setting.roots.clone() }
}

/// Refuses to keep runs whose dependencies have changed, unless `accepts_changes`.
pub fn check(store: &mut Store, experiment: &Experiment, accepts_changes: bool) -> Result<()> {
    let mut old = store.dependencies().to_vec();
    let mut alike: Vec<Vec<&Setting>> = Vec::new();
    for setting in &experiment.settings {
        match alike.iter_mut().find(|group| group[0].roots == setting.roots) {
            Some(group) => group.push(setting),
            None => alike.push(vec![setting]),
        }
    }
    let (mut changes, mut groups) = (BTreeSet::new(), Vec::new());
    for settings in alike {
        let roots = roots_in(store.folder(), settings[0]);
        let (found, mut compared, mut record) = (roots.search(), BTreeSet::new(), None);
        for setting in &settings {
            let mut runs = store.runs_of(experiment, setting);
            runs.retain(|run| run.error.is_none());
            if runs.is_empty() {
                continue;
            }
            match old.iter().position(|group| group.settings.contains(&setting.id)) {
                Some(place) if compared.insert(place) => {
                    changes.extend(old[place].record.changes(&found, &roots, Some(i64::MAX)));
                    record = Some(old[place].record.clone());
                }
                Some(_) => {}
                None => changes.extend(version_1::changes_since(&runs, &found)),
            }
        }
        let record = record.unwrap_or_else(|| DependencyRecord::salted(experiment.seed)).accepting(&found);
        groups.push(DependencyGroup {
            settings: settings.iter().map(|setting| setting.id.clone()).collect(),
            record,
        });
    }
    if !changes.is_empty() && !accepts_changes {
        let message = format!(
            "the runs in {} are out of date: {}",
            shown(store.folder()),
            first_few(&changes, 3, "; ")
        );
        return Err(
            Error::invalid(message).hint("--fresh discards them and starts over; --resume keeps them")
        );
    }
    // Settings that have left the file may come back, and their runs are still stored.
    old.iter_mut()
        .for_each(|old| old.settings.retain(|id| groups.iter().all(|group| !group.settings.contains(id))));
    groups.extend(old.into_iter().filter(|old| !old.settings.is_empty()));
    store.save_dependencies(groups)
}

/// Called before a run of `setting` is stored. Fails if its program or its input has changed since the sweep began.
pub fn check_after_run(store: &mut Store, setting: &Setting) -> Result<()> {
    let is_its = |group: &DependencyGroup| group.settings.contains(&setting.id);
    let Some(place) = store.dependencies().iter().position(is_its) else { return Ok(()) };
    let (mut record, roots) = (store.dependencies()[place].record.clone(), roots_in(store.folder(), setting));
    record.look(&roots, Moment::Stop)?;
    record.ensure_same_inputs(&roots)?;
    if record == store.dependencies()[place].record {
        return Ok(());
    }
    let mut groups = store.dependencies().to_vec();
    groups[place].record = record;
    store.save_dependencies(groups)
}
