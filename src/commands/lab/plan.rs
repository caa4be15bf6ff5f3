//! `marla plan`.

use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use marla_common::Result;
use marla_common::text::printable;
use marla_lab::experiment::Purpose;
use marla_lab::plan::{self, Outlook, Plan};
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

/// `seconds`, and how that differs from the cluster as it is.
fn compared(value: f64, before: Option<f64>) -> String {
    let change = |before: f64| format!(" ({:+.0}%)", (100.0 * (value / before - 1.0)).round() + 0.0);
    seconds(value) + &before.map(change).unwrap_or_default()
}

fn describe(Plan { settings, outlooks }: &Plan) -> String {
    let mut table = Table::new();
    let names = outlooks.iter().map(|outlook| printable(&outlook.name));
    table.load_preset(presets::NOTHING).set_header(["simulated time".to_owned()].into_iter().chain(names));
    let time_at = |outlook: &Outlook, row: Option<usize>| outlook.seconds[row?].clone().ok();
    for (row, name) in settings.iter().enumerate() {
        let cells = outlooks.iter().enumerate().map(|(column, outlook)| {
            let before = time_at(&outlooks[0], Some(row)).filter(|_| column > 0);
            time_at(outlook, Some(row)).map_or("fails".into(), |value| compared(value, before))
        });
        table.add_row([printable(name)].into_iter().chain(cells));
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let mut text = table.trim_fmt();
    for (column, outlook) in outlooks.iter().enumerate() {
        text += &format!("\n\n{}:", outlook.name);
        if let Some((best, value)) = outlook.best.zip(time_at(outlook, outlook.best)) {
            let before = time_at(&outlooks[0], outlooks[0].best).filter(|_| column > 0);
            text += &format!(" at best {}, with {}", compared(value, before), settings[best]);
        }
        if let [(bottleneck, _), ..] = outlook.needs[..] {
            let needs: Vec<_> =
                outlook.needs.iter().map(|&(what, need)| format!("{what} {}", seconds(need))).collect();
            text += &format!("\n  bottleneck: {bottleneck} (least times: {})", needs.join(", "));
        }
        if let Some(why) = outlook.seconds.iter().find_map(|seconds| seconds.as_ref().err()) {
            text += &format!("\n  where it fails: {why}");
        }
    }
    text
}
