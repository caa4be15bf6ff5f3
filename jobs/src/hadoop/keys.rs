//! Hadoop's keys: where a line splits, which partition it goes to, and how it sorts.

use marla_common::Result;

use super::classes::{hadoop_class, unknown_class};
use super::fields::{Field, field_end};
use super::properties::{COMPARATOR, PARTITIONER, Properties};
use crate::lines::Lines;
use crate::programs::Dialect;

/// The key is all before the nth separator. With fewer, it is the whole line.
pub struct KeyEnd {
    separator: Vec<u8>,
    fields: usize,
}

impl KeyEnd {
    /// `side` is `map` or `reduce`.
    pub fn of(properties: &Properties, side: &str) -> Result<Self> {
        let fields =
            properties.parsed(&format!("stream.num.{side}.output.key.fields"))?.unwrap_or(1usize).max(1);
        Ok(Self { separator: properties.separator(&format!("stream.{side}.output.field.separator")), fields })
    }

    pub fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let end = field_end(line, &self.separator, self.fields).filter(|&end| end < line.len());
        end.map_or((line, &[]), |end| (&line[..end], &line[end + self.separator.len()..]))
    }
}

fn hash(start: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(start, |hash, &byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()))
}

pub struct Keys {
    key_end: KeyEnd,
    field_separator: Vec<u8>,
    reducer_separator: Vec<u8>,
    /// `None` is the default partitioner, which hashes the whole key.
    partition_by: Option<Vec<Field>>,
    sort_by: Vec<Field>,
    reducers: u32,
}

impl Keys {
    pub fn of(properties: &Properties, reducers: u32) -> Result<Self> {
        let first_fields =
            properties.parsed::<usize>("num.key.fields.for.partition")?.filter(|&count| count > 0);
        let partition_by = match properties.get(PARTITIONER).map(|class| (hadoop_class(class), class)) {
            None | Some(("HashPartitioner", _)) => None,
            Some(("KeyFieldBasedPartitioner", _)) => Some(match first_fields {
                Some(count) => vec![Field::first(count)],
                None => Field::parse_all(properties, "mapreduce.partition.keypartitioner.options")?,
            }),
            Some((_, class)) => return Err(unknown_class("the partitioner", class)),
        };
        let sort_by = match properties.get(COMPARATOR).map(|class| (hadoop_class(class), class)) {
            None | Some(("Text$Comparator", _)) => Vec::new(),
            Some(("KeyFieldBasedComparator", _)) => {
                Field::parse_all(properties, "mapreduce.partition.keycomparator.options")?
            }
            Some((_, class)) => return Err(unknown_class("the comparator", class)),
        };
        Ok(Self {
            key_end: KeyEnd::of(properties, "map")?,
            field_separator: properties.separator("mapreduce.map.output.key.field.separator"),
            reducer_separator: properties.separator("stream.reduce.input.field.separator"),
            partition_by,
            sort_by,
            reducers,
        })
    }

    fn hash(&self, key: &[u8]) -> i32 {
        match self.partition_by.as_deref() {
            None => hash(1, key),
            // Java's String.hashCode.
            Some([]) => String::from_utf8_lossy(key)
                .encode_utf16()
                .fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())),
            Some(fields) => {
                fields.iter().filter_map(|field| field.of(key, &self.field_separator)).fold(0, hash)
            }
        }
    }

    /// The key and the value that a shuffled record stands for.
    pub fn pair<'a>(&self, key: &'a [u8], value: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        if self.sort_by.is_empty() { (key, value) } else { self.key_end.split(value) }
    }
}

/// Under a comparator, a record's key is made to sort bytewise, and its value is the whole line.
impl Dialect for Keys {
    fn lines(&self) -> Lines {
        Lines::as_in_hadoop()
    }

    fn record<'a>(&self, line: &'a [u8], scratch: &'a mut Vec<u8>) -> (u32, &'a [u8], &'a [u8]) {
        let (key, value) = self.key_end.split(line);
        let partition =
            if self.reducers > 1 { (self.hash(key) & i32::MAX) as u32 % self.reducers } else { 0 };
        scratch.clear();
        self.sort_by.iter().for_each(|field| field.encode(field.of(key, &self.field_separator), scratch));
        if self.sort_by.is_empty() { (partition, key, value) } else { (partition, scratch, line) }
    }

    fn write(&self, key: &[u8], value: &[u8], line: &mut Vec<u8>) {
        let (key, value) = self.pair(key, value);
        [key, &self.reducer_separator, value, b"\n"].iter().for_each(|part| line.extend_from_slice(part));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(settings: &[(&str, &str)]) -> Keys {
        let mut properties = Properties::default();
        settings.iter().for_each(|(name, value)| properties.set(name, value));
        Keys::of(&properties, 2).unwrap()
    }

    #[test]
    fn keys_hash_as_in_hadoop() {
        let by_fields = |options| {
            keys(&[
                (PARTITIONER, "KeyFieldBasedPartitioner"),
                ("mapred.text.key.partitioner.options", options),
            ])
        };
        assert_eq!([&b"a"[..], b"hello", b"\xff"].map(|key| keys(&[]).hash(key)), [128, 127_791_473, 30]);
        assert_eq!([&b"a"[..], b"hello\tx"].map(|key| by_fields("-k1,1").hash(key)), [97, 99_162_322]);
        assert_eq!(by_fields("-k 2.2,2.2").hash(b"x\tbab\ty"), 97);
        assert_eq!(by_fields("").hash("é".as_bytes()), 0xe9);
    }

    #[test]
    fn numbers_sort_by_their_value() {
        let keys = keys(&[
            (COMPARATOR, "KeyFieldBasedComparator"),
            ("mapreduce.partition.keycomparator.options", "-n"),
        ]);
        let sortable = |text: &str| keys.record(text.as_bytes(), &mut Vec::new()).1.to_vec();
        let rising = [
            "-100",
            "-9.51",
            "-9.5",
            "-.01",
            "0",
            "0.001",
            "00.5",
            "9",
            "9.09",
            "10",
            "99999999999999999999999",
        ];
        assert!(rising.map(sortable).is_sorted_by(|a, b| a < b));
        assert!(["-0", "x", "0.00"].map(sortable).iter().all(|zero| *zero == sortable("0")));
    }
}
