//! `marla plan`.

use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use marla_common::Result;
use marla_common::text::printable;
use marla_lab::experiment::Purpose;
use marla_lab::plan::{self, ClusterPlan, Interval, Prediction};
use marla_storage::machine;

use super::read;
use crate::console;
use crate::exit::Failure;

pub fn run(file: &Path) -> Result<(), Failure> {
    let experiment = read(file, Purpose::Plan, false)?;
    let plan = plan::plan(&experiment, machine::cores() as usize).map_err(Failure::after_start)?;
    console::print(&describe(&plan));
    Ok(())
}

fn seconds(value: f64) -> String {
    format!("{value:.*} s", if value < 100.0 { 2 } else { 0 })
}

/// A time, and by how much it differs from the time on the cluster as it is.
fn compared(value: f64, before: Option<f64>) -> String {
    let change = |before: f64| format!(" ({:+.0}%)", (100.0 * (value / before - 1.0)).round() + 0.0);
    seconds(value) + &before.map(change).unwrap_or_default()
}

fn describe(ClusterPlan { settings, predictions }: &ClusterPlan) -> String {
    let mut table = Table::new();
    let names = predictions.iter().map(|prediction| printable(&prediction.name));
    table.load_preset(presets::NOTHING).set_header(["simulated time".to_owned()].into_iter().chain(names));
    let time_at = |prediction: &Prediction, row: Option<usize>| prediction.seconds[row?].clone().ok();
    for (row, name) in settings.iter().enumerate() {
        let cells = predictions.iter().enumerate().map(|(column, prediction)| {
            let before = time_at(&predictions[0], Some(row)).filter(|_| column > 0);
            time_at(prediction, Some(row)).map_or("fails".into(), |value| compared(value, before))
        });
        table.add_row([printable(name)].into_iter().chain(cells));
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let mut text = table.trim_fmt();
    for (column, prediction) in predictions.iter().enumerate() {
        text += &format!("\n\n{}:", prediction.name);
        if let Some((best, value)) = prediction.best.zip(time_at(prediction, prediction.best)) {
            let before = time_at(&predictions[0], predictions[0].best).filter(|_| column > 0);
            text += &format!(" at best {}, with {}", compared(value, before), settings[best]);
            if let Some(Interval { low, high }) = prediction.intervals[best] {
                text += &format!(
                    "\n  95% interval of a real run: {} to {}",
                    seconds(value * low),
                    seconds(value * high)
                );
            }
        }
        if let [(bottleneck, _), ..] = prediction.needs[..] {
            let needs: Vec<_> =
                prediction.needs.iter().map(|&(what, need)| format!("{what} {}", seconds(need))).collect();
            text += &format!("\n  bottleneck: {bottleneck} (least times: {})", needs.join(", "));
        }
        if let Some(why) = prediction.seconds.iter().find_map(|seconds| seconds.as_ref().err()) {
            text += &format!("\n  where it fails: {why}");
        }
    }
    if predictions.iter().all(|prediction| prediction.intervals.iter().all(Option::is_none)) {
        text += "\n\nThese times have no interval. For one, let model.fit find the rate from real runs of this job.";
    }
    text
}
