//! `marla report`: the report in words, or the page as a file.

use std::io::Read;
use std::path::Path;

use marla_common::text::shown;
use marla_common::{Error, Result};
use marla_report::{Extent, Report, page};

use super::source::{find, report_of};
use crate::commands::side_file;
use crate::exit::Failure;
use crate::{console, summary};

pub fn show(job: &Path, html: Option<&Path>) -> Result<(), Failure> {
    let extent = Extent { is_whole_job: true, has_attempts: html.is_some() };
    let report = report_of(&find(job).map_err(Failure::before_start)?, extent)?;
    if let Some(path) = html {
        return save(&report, path).map_err(Failure::before_start);
    }
    let parts = [summary::state, summary::runs, summary::details, summary::strikes, summary::diagnosis];
    parts.iter().flat_map(|part| part(&report)).for_each(|line| console::print(&line));
    Ok(())
}

fn save(report: &Report, path: &Path) -> Result<()> {
    let is_page = |file: &mut dyn Read| {
        let mut start = [0; page::SIGNATURE.len()];
        file.read_exact(&mut start).is_ok() && start == page::SIGNATURE.as_bytes()
    };
    if side_file::is_somebody_elses(path, is_page) {
        return Err(Error::invalid(format!("{} exists, and is not one of marla's pages", shown(path)))
            .hint("choose another name, or remove it"));
    }
    side_file::write(path, page::saved(report).as_bytes())?;
    console::say(&format!("wrote {}", shown(path)));
    Ok(())
}
