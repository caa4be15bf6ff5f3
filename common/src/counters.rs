//! What a job counts, for its report.

use std::collections::BTreeMap;

use crate::text::{grouped, size};
use crate::{Error, Result};

/// A unit's counters travel to the master in one message, so their number and the length of their names are limited.
pub const MOST_COUNTERS: usize = 10_000;
const MOST_NAME_BYTES: usize = 400_000;

/// The amounts, by group and then by name.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

pub fn count(counters: &mut Counters, group: &str, name: &str, amount: i64) {
    let total = counters.entry(group.to_owned()).or_default().entry(name.to_owned()).or_default();
    *total = total.saturating_add(amount);
}

pub fn add_counters(counters: &mut Counters, more: &Counters) {
    for (group, names) in more {
        names.iter().for_each(|(name, &amount)| count(counters, group, name, amount));
    }
}

pub fn ensure_few_counters(counters: &Counters) -> Result<()> {
    let lengths =
        counters.iter().flat_map(|(group, names)| names.keys().map(|name| group.len() + name.len()));
    if lengths.clone().count() <= MOST_COUNTERS && lengths.sum::<usize>() <= MOST_NAME_BYTES {
        return Ok(());
    }
    let (most, room) = (grouped(MOST_COUNTERS as u64), size(MOST_NAME_BYTES as u64));
    Err(Error::invalid(format!("a unit may have at most {most} counters, with {room} of names in all"))
        .hint("counters are for a few totals; write the rest to the output"))
}
