//! Partitions that are ranges of keys. The reducers' outputs, one after another, are then sorted as a whole.

use crate::record::digit;

pub struct Ranges {
    /// The first keys of the second and later partitions, in order.
    splits: Vec<Vec<u8>>,
    /// The first digit of each split (see `digit`). Most keys are placed by these alone.
    digits: Vec<u64>,
}

impl Ranges {
    pub fn new(splits: Vec<Vec<u8>>) -> Self {
        Self { digits: splits.iter().map(|split| digit(split, 0)).collect(), splits }
    }

    /// Chooses splits that give each partition an equal share of the sampled keys.
    pub fn splits_of(mut sample: Vec<Vec<u8>>, partitions: usize) -> Vec<Vec<u8>> {
        sample.sort_unstable();
        (1..partitions)
            .filter_map(|partition| sample.get(partition * sample.len() / partitions).cloned())
            .collect()
    }

    /// The partition's lowest key, and the lowest key of the next. Each is `None` where the range is open.
    pub fn bounds(&self, partition: u32) -> [Option<&[u8]>; 2] {
        [partition.checked_sub(1), Some(partition)].map(|place| Some(&self.splits.get(place? as usize)?[..]))
    }

    #[inline]
    pub fn partition(&self, key: &[u8]) -> u32 {
        let digit = digit(key, 0);
        let mut below = self.digits.partition_point(|&split| split < digit);
        if self.digits.get(below) == Some(&digit) {
            below += self.splits[below..].partition_point(|split| split[..] <= *key);
        }
        below as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_partition_is_the_number_of_splits_up_to_it() {
        let keys: [&[u8]; 9] = [b"", b"a", b"a\0", b"b", b"b", b"longstem", b"longstem1", b"longstem2", b"z"];
        for chosen in 0..1 << keys.len() {
            let splits: Vec<_> = (0..keys.len())
                .filter(|place| chosen >> place & 1 == 1)
                .map(|place| keys[place].to_vec())
                .collect();
            for key in keys {
                let expected = splits.iter().filter(|split| split[..] <= *key).count();
                assert_eq!(Ranges::new(splits.clone()).partition(key) as usize, expected);
            }
        }
    }
}
