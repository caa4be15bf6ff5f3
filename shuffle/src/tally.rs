//! Counts short keys in a hash table, so that their repeats need not be sorted.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use marla_common::Result;

/// A key's bytes, zeros, and its length. Never 0.
type Short = u128;
const FIRST_SLOTS: usize = 1 << 10;
const BATCH: usize = 64;

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    key: Short,
    count: u32,
}

pub struct Tally {
    budget: usize,
    /// Open addressing with the keys in place, so that most cost one cache line.
    slots: Vec<Slot>,
    used: usize,
    pending: [Short; BATCH],
    waiting: usize,
    /// Keys counted since the last drain, which bounds every count.
    counted: usize,
}

impl Tally {
    pub const LONGEST_KEY: usize = 15;

    pub fn new(budget: usize) -> Self {
        let slots = vec![Slot::default(); FIRST_SLOTS];
        Self { budget, slots, used: 0, pending: [0; BATCH], waiting: 0, counted: 0 }
    }

    /// Counts the key that is the first `length` of these bytes, from 1 to `LONGEST_KEY`. False means that the
    /// tally must be drained before the next.
    #[inline]
    pub fn count(&mut self, bytes: &[u8; 16], length: usize) -> bool {
        const MASKS: [Short; 16] = {
            let (mut masks, mut length) = ([0; 16], 0);
            while length < 16 {
                masks[length] = (1 << (8 * length)) - 1;
                length += 1;
            }
            masks
        };
        self.pending[self.waiting % BATCH] =
            Short::from_le_bytes(*bytes) & MASKS[length % 16] | (length as Short) << 120;
        self.waiting += 1;
        self.waiting < BATCH || self.settle()
    }

    #[inline]
    fn home(&self, key: Short) -> usize {
        FixedState::default().hash_one(key) as usize & (self.slots.len() - 1)
    }

    #[inline]
    fn add(&mut self, key: Short, mut place: usize, count: u32) {
        while { self.slots[place].key } != key {
            if { self.slots[place].key } == 0 {
                self.slots[place].key = key;
                self.used += 1;
                break;
            }
            place = (place + 1) & (self.slots.len() - 1);
        }
        self.slots[place].count += count;
    }

    /// Enters the pending keys, and says whether there is room for more.
    fn settle(&mut self) -> bool {
        let waiting = std::mem::take(&mut self.waiting);
        // All homes are touched before any is searched, so that their cache misses overlap.
        let homes = self.pending.map(|key| self.home(key));
        std::hint::black_box(homes.iter().fold(0, |any, &home| any | self.slots[home].count));
        for (place, &home) in homes[..waiting].iter().enumerate() {
            self.add(self.pending[place], home, 1);
        }
        self.counted += waiting;
        (self.used * 2 <= self.slots.len() || self.grow()) && self.counted < 1 << 31
    }

    fn grow(&mut self) -> bool {
        // While it doubles, the table needs three times its size.
        if self.slots.len() * size_of::<Slot>() * 3 > self.budget {
            return false;
        }
        let doubled = vec![Slot::default(); self.slots.len() * 2];
        self.used = 0;
        for Slot { key, count } in std::mem::replace(&mut self.slots, doubled) {
            if count > 0 {
                self.add(key, self.home(key), count);
            }
        }
        true
    }

    /// Hands on each key with its count, and keeps the table's memory.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        self.settle();
        for slot in self.slots.iter_mut().filter(|slot| slot.count > 0) {
            let Slot { key, count } = std::mem::take(slot);
            let bytes = key.to_le_bytes();
            visit(&bytes[..bytes[15].into()], count.into())?;
        }
        (self.used, self.counted) = (0, 0);
        Ok(())
    }
}
