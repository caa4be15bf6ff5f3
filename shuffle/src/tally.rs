//! Counts short keys in a hash table, so that their repeats need not be sorted.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::FixedState;
use marla_common::Result;
use memmap2::{Advice, MmapMut};

/// A key of up to 15 bytes, padded with zeros, with its length in the last byte. No key is 0.
type ShortKey = u128;
const FIRST_BUCKETS: usize = 1 << 10;
const BATCH: usize = 64;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Bucket {
    key: ShortKey,
    count: u32,
}

/// The table's memory. A large table asks for huge pages, because with small ones most look-ups would miss the TLB as
/// well as the cache.
enum Table {
    Small(Vec<Bucket>),
    Large(MmapMut),
}

impl Table {
    fn new(buckets: usize) -> Self {
        let bytes = buckets * size_of::<Bucket>();
        let large = (bytes >= 2 << 20).then(|| MmapMut::map_anon(bytes).ok()).flatten();
        let large = large.inspect(|memory| drop(memory.advise(Advice::HugePage)));
        large.map_or_else(|| Self::Small(vec![Bucket::default(); buckets]), Self::Large)
    }

    fn buckets(&mut self) -> &mut [Bucket] {
        match self {
            Self::Small(buckets) => buckets,
            Self::Large(memory) => bytemuck::cast_slice_mut(memory),
        }
    }
}

/// Where the search for this key starts.
#[inline]
fn first_bucket(buckets: &[Bucket], key: ShortKey) -> usize {
    FixedState::default().hash_one(key) as usize & (buckets.len() - 1)
}

/// Adds `count` to the key's count, searching from `place` on. Returns whether the key is new.
#[inline]
fn add(buckets: &mut [Bucket], mut place: usize, key: ShortKey, count: u32) -> bool {
    // The search stops at the key or at an empty bucket. The processor cannot predict which, so `&` makes both tests a
    // single branch.
    while ({ buckets[place].key } != key) & (buckets[place].count != 0) {
        place = (place + 1) & (buckets.len() - 1);
    }
    let before = buckets[place].count;
    buckets[place] = Bucket { key, count: before + count };
    before == 0
}

pub struct Tally {
    budget: usize,
    /// It uses open addressing and stores the keys in the buckets, so that most look-ups touch one cache line.
    table: Table,
    used: usize,
    /// The first `waiting` of these are keys that have not been entered yet. They are entered in batches.
    pending: [ShortKey; BATCH],
    waiting: usize,
    /// How many keys have been counted since the last drain. Keeping this small keeps every count from overflowing.
    counted: usize,
}

impl Tally {
    pub const LONGEST_KEY: usize = 15;

    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            table: Table::new(FIRST_BUCKETS),
            used: 0,
            pending: [0; BATCH],
            waiting: 0,
            counted: 0,
        }
    }

    /// Counts the key `bytes[..length]`, where `length` is from 1 to `LONGEST_KEY`. Returns false if the tally is full,
    /// and must be drained before the next key.
    #[inline]
    pub fn count(&mut self, bytes: &[u8; 16], length: usize) -> bool {
        const MASKS: [ShortKey; 16] = {
            let (mut masks, mut length) = ([0; 16], 0);
            while length < 16 {
                masks[length] = (1 << (8 * length)) - 1;
                length += 1;
            }
            masks
        };
        self.pending[self.waiting % BATCH] =
            ShortKey::from_le_bytes(*bytes) & MASKS[length % 16] | (length as ShortKey) << 120;
        self.waiting += 1;
        self.waiting < BATCH || self.enter_pending()
    }

    /// Enters the pending keys, and says whether there is room for more.
    fn enter_pending(&mut self) -> bool {
        let (waiting, buckets) = (std::mem::take(&mut self.waiting), self.table.buckets());
        // Every key's first bucket is read before any search starts, so that their cache misses overlap.
        let starts = self.pending.map(|key| first_bucket(buckets, key));
        std::hint::black_box(
            starts.iter().fold(0, |any, &start| any | buckets[start].count | buckets[start].key as u32),
        );
        let keys = self.pending.iter().zip(starts).take(waiting);
        self.used += keys.map(|(&key, start)| usize::from(add(buckets, start, key, 1))).sum::<usize>();
        self.counted += waiting;
        (self.used * 2 <= buckets.len() || self.grow()) && self.counted < 1 << 31
    }

    fn grow(&mut self) -> bool {
        let old = self.table.buckets();
        // While it doubles, the table needs three times its size.
        if size_of_val(old) * 3 > self.budget {
            return false;
        }
        let mut doubled = Table::new(old.len() * 2);
        let buckets = doubled.buckets();
        for &Bucket { key, count } in old.iter().filter(|bucket| bucket.count > 0) {
            add(buckets, first_bucket(buckets, key), key, count);
        }
        self.table = doubled;
        true
    }

    /// Gives each key and its count to `visit`, and empties the tally. The table keeps its memory.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        self.enter_pending();
        for bucket in self.table.buckets().iter_mut().filter(|bucket| bucket.count > 0) {
            let Bucket { key, count } = std::mem::take(bucket);
            let bytes = key.to_le_bytes();
            visit(&bytes[..bytes[15].into()], count.into())?;
        }
        (self.used, self.counted) = (0, 0);
        Ok(())
    }
}
