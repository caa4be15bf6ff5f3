//! A results folder: the stored runs, and the tables and plots that follow from them.

pub mod dependencies;
mod drawing;
mod figure;
pub(crate) mod store;
mod tables;
mod version_1;

use std::path::PathBuf;

use marla_common::{IoContext, Result};
use marla_storage::fs;

use crate::experiment::Experiment;
use store::Store;

/// Writes the tables and the plots, and returns the plots' paths.
pub(crate) fn write(experiment: &Experiment, store: &Store) -> Result<Vec<PathBuf>> {
    for (name, table) in
        [("runs.csv", tables::runs(experiment, store)), ("summary.csv", tables::summary(experiment, store))]
    {
        let path = store.folder().join(name);
        fs::save(&path, &table.doing("write", &path)?)?;
    }
    let folder = store.folder().join("plots");
    std::fs::create_dir_all(&folder).doing("make", &folder)?;
    let mut paths = Vec::new();
    for plot in &experiment.plots {
        for (page, figure) in (1..).zip(figure::pages(experiment, store, plot)) {
            let path = folder.join(if page == 1 {
                format!("{}.svg", plot.name)
            } else {
                format!("{}.{page}.svg", plot.name)
            });
            let drawn = drawing::svg(&figure).map_err(|error| std::io::Error::other(error.to_string()));
            fs::save(&path, drawn.doing("draw", &path)?.as_bytes())?;
            paths.push(path);
        }
    }
    Ok(paths)
}
