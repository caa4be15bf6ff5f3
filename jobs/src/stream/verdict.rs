//! From what each run's output starts with, which runs' headers are dropped.

use std::collections::BTreeMap;

use marla_common::{Error, Result, Unit, UnitSet};
use marla_splitter::Cutter;

use super::header::{Look, Seen};

fn cannot_tell(why: &str) -> Error {
    Error::invalid(format!("cannot tell whether the mapper prints a header: {why}")).hint(
        "add --output-header N if each run's first N lines are a header to keep once, or --output-header 0 to keep all \
         lines; the mappers' finished work is kept if there is no reducer",
    )
}

/// `outputs` are those that are not empty, in the order of their chunks.
fn check_consistent(outputs: &[&(Unit, Seen)], has_headers: bool, cutter: &Cutter) -> Result<()> {
    let (headed, mut others): (Vec<_>, Vec<&&(Unit, Seen)>) =
        outputs.iter().partition(|(_, seen)| seen.length > 0);
    if has_headers && !headed.is_empty() {
        // A run that got a whole file may print a header of its own, with the file's name in it, say. The mapper would
        // print that without marla too, so such a run is no sign of a mistake.
        others.retain(|(unit, _)| cutter.heading(*unit).is_some_and(|heading| !heading.is_whole_file));
        if !others.is_empty() {
            return Err(cannot_tell(
                "what it prints for no records starts the output of some runs, and not of others",
            ));
        }
    }
    let any_looks = |look| others.iter().any(|(_, seen)| seen.look == look);
    let have_one_start = others.windows(2).all(|pair| pair[0].1.checksum == pair[1].1.checksum);
    if others.len() > 1 && have_one_start && any_looks(Look::Header) && !any_looks(Look::Data) {
        return Err(cannot_tell(
            "every run starts with the same line, but a run on no records fails or prints something else",
        ));
    }
    Ok(())
}

/// A header is kept where it differs from the one before. With `is_stated`, the user has said what a header is.
pub fn repeated_headers(outputs: &[(Unit, Seen)], cutter: &Cutter, is_stated: bool) -> Result<UnitSet> {
    let has_headers = outputs.iter().any(|(_, seen)| seen.length > 0 && seen.is_proven);
    let mut groups: BTreeMap<Unit, Vec<_>> = BTreeMap::new();
    for output in outputs.iter().filter(|_| !is_stated) {
        cutter
            .heading(output.0)
            .inspect(|heading| groups.entry(heading.first_chunk).or_default().push(output));
    }
    groups.values().try_for_each(|group| check_consistent(group, has_headers, cutter))?;
    let mut last = None;
    let headed = outputs.iter().filter(|(_, seen)| has_headers && seen.length > 0);
    Ok(headed
        .filter(|(_, seen)| last.replace(seen.checksum) == Some(seen.checksum))
        .map(|(unit, _)| *unit..*unit + 1)
        .collect())
}
