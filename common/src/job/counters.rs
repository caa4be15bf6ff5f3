//! What a job counts, for its report.

use std::collections::BTreeMap;

/// Group, then name, then amount.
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
