//! Names with ranges of numbers in them, as Slurm writes them: `n[08-10,3]` is n08, n09, n10 and n3.
//!
//! The `hostlist-parser` crate does not fit: it cannot limit the number of names, and refuses `user@host` and faults.

use crate::text::grouped;

pub const MOST_NAMES: usize = 100_000;

/// Expands `pattern` into at least one name and at most `room`. An error is worded to follow the pattern in a
/// sentence.
pub fn expand(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("makes more than {} names", grouped(MOST_NAMES as u64));
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or("has a [ that is never closed")?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
            let (low, high) = bounds
                .filter(|(low, high)| low <= high)
                .ok_or_else(|| format!("has `{range}`, which is neither a number nor a rising range"))?;
            if (numbers.len() + (high - low) as usize + 1).saturating_mul(names.len()) > room {
                return Err(too_many());
            }
            numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
        }
        names = (names.iter())
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{before}{number}")))
            .collect();
        rest = after;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    if names.len() > room { Err(too_many()) } else { Ok(names) }
}
