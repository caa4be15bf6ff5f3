//! One setting's keys. Each is taken by the part that understands it, and a bad value names its line.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use marla_common::text::{grouped, parse_time};
use marla_common::{Error, Result};
use toml::Value;

use crate::toml_file::{TomlFile, plain};

#[derive(Clone)]
pub struct Entry {
    pub value: Value,
    pub offset: usize,
    /// Whether it came from an axis.
    pub varies: bool,
}

pub type Entries = BTreeMap<String, Entry>;

pub struct Keys<'a> {
    file: &'a TomlFile,
    pub all: Entries,
    taken: Vec<String>,
}

impl<'a> Keys<'a> {
    pub fn new(file: &'a TomlFile, all: Entries) -> Self {
        Self { file, all, taken: Vec::new() }
    }

    /// Puts the key's line in front of the error. If the setting lacks that key, its first line is used.
    pub fn blame(&self, key: &str, error: Error) -> Error {
        let first = || self.all.values().map(|entry| entry.offset).filter(|&offset| offset > 0).min();
        self.file.blame(self.all.get(key).map(|entry| entry.offset).or_else(first).unwrap_or(0), error)
    }

    pub fn mistake(&self, key: &str, why: &str) -> Error {
        self.blame(key, Error::invalid(format!("{key}: {why}")))
    }

    /// Reads a key and leaves it to be passed to the job.
    pub fn peek<T>(&self, key: &str, read: impl FnOnce(&Value) -> Result<T, String>) -> Result<Option<T>> {
        self.all.get(key).map(|entry| read(&entry.value).map_err(|why| self.mistake(key, &why))).transpose()
    }

    pub fn take<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<Option<T>> {
        self.taken.push(key.to_owned());
        self.peek(key, read)
    }

    pub fn untaken(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.all.iter().filter(|(key, _)| !self.taken.contains(key))
    }

    /// Refuses any key under `prefix` that nothing has taken. Call it after all the known ones are taken.
    pub fn refuse_others(&self, prefix: &str) -> Result<()> {
        let Some((key, _)) = self.untaken().find(|(key, _)| key.starts_with(prefix)) else { return Ok(()) };
        let known: Vec<_> = self.taken.iter().filter(|key| key.starts_with(prefix)).cloned().collect();
        Err(self.mistake(key, "there is no such key").hint(format!("there are {}", known.join(", "))))
    }
}

pub fn text(value: &Value) -> Result<String, String> {
    if value.is_array() { Err("it takes a single value".into()) } else { Ok(plain(value)) }
}

/// One value, or a list.
pub fn texts(value: &Value) -> Result<Vec<String>, String> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(text).collect()
}

pub fn time(value: &Value) -> Result<Duration, String> {
    parse_time(&text(value)?)
}

pub fn count(allowed: RangeInclusive<u64>) -> impl Fn(&Value) -> Result<u64, String> {
    move |value| {
        let [low, high] = [allowed.start(), allowed.end()].map(|&bound| grouped(bound));
        let count = plain(value).parse().ok().filter(|count| allowed.contains(count));
        count.ok_or_else(|| format!("{value} is not a whole number from {low} to {high}"))
    }
}

pub fn number(allowed: RangeInclusive<f64>) -> impl Fn(&Value) -> Result<f64, String> {
    move |value| {
        let number = plain(value).parse().ok().filter(|number| allowed.contains(number));
        number.ok_or_else(|| format!("{value} is not a number from {} to {}", allowed.start(), allowed.end()))
    }
}
