//! Counts short keys in a hash table, so that their repeats need not be sorted.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::FixedState;
use marla_common::Result;
use memmap2::{Advice, MmapMut};

/// A key's bytes, zeros, and its length. Never 0.
type Short = u128;
const FIRST_SLOTS: usize = 1 << 10;
const BATCH: usize = 64;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Slot {
    key: Short,
    count: u32,
}

/// On huge pages where the system grants them: with small ones, most keys would also miss the TLB.
enum Table {
    Small(Vec<Slot>),
    Large(MmapMut),
}

impl Table {
    fn new(slots: usize) -> Self {
        let bytes = slots * size_of::<Slot>();
        let large = (bytes >= 2 << 20).then(|| MmapMut::map_anon(bytes).ok()).flatten();
        let large = large.inspect(|memory| drop(memory.advise(Advice::HugePage)));
        large.map_or_else(|| Self::Small(vec![Slot::default(); slots]), Self::Large)
    }

    fn slots(&mut self) -> &mut [Slot] {
        match self {
            Self::Small(slots) => slots,
            Self::Large(memory) => bytemuck::cast_slice_mut(memory),
        }
    }
}

#[inline]
fn home(slots: &[Slot], key: Short) -> usize {
    FixedState::default().hash_one(key) as usize & (slots.len() - 1)
}

/// Whether the key is new.
#[inline]
fn add(slots: &mut [Slot], mut place: usize, key: Short, count: u32) -> bool {
    // One test for both ways to stop, since which it is cannot be predicted.
    while ({ slots[place].key } != key) & (slots[place].count != 0) {
        place = (place + 1) & (slots.len() - 1);
    }
    let before = slots[place].count;
    slots[place] = Slot { key, count: before + count };
    before == 0
}

pub struct Tally {
    budget: usize,
    /// Open addressing with the keys in place, so that most cost one cache line.
    table: Table,
    used: usize,
    pending: [Short; BATCH],
    waiting: usize,
    /// Keys counted since the last drain, which bounds every count.
    counted: usize,
}

impl Tally {
    pub const LONGEST_KEY: usize = 15;

    pub fn new(budget: usize) -> Self {
        Self { budget, table: Table::new(FIRST_SLOTS), used: 0, pending: [0; BATCH], waiting: 0, counted: 0 }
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

    /// Enters the pending keys, and says whether there is room for more.
    fn settle(&mut self) -> bool {
        let (waiting, slots) = (std::mem::take(&mut self.waiting), self.table.slots());
        // All homes are touched before any is searched, so that their cache misses overlap.
        let homes = self.pending.map(|key| home(slots, key));
        std::hint::black_box(
            homes.iter().fold(0, |any, &home| any | slots[home].count | slots[home].key as u32),
        );
        let keys = self.pending.iter().zip(homes).take(waiting);
        self.used += keys.map(|(&key, home)| usize::from(add(slots, home, key, 1))).sum::<usize>();
        self.counted += waiting;
        (self.used * 2 <= slots.len() || self.grow()) && self.counted < 1 << 31
    }

    fn grow(&mut self) -> bool {
        let old = self.table.slots();
        // While it doubles, the table needs three times its size.
        if size_of_val(old) * 3 > self.budget {
            return false;
        }
        let mut doubled = Table::new(old.len() * 2);
        let slots = doubled.slots();
        for &Slot { key, count } in old.iter().filter(|slot| slot.count > 0) {
            add(slots, home(slots, key), key, count);
        }
        self.table = doubled;
        true
    }

    /// Hands on each key with its count, and keeps the table's memory.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        self.settle();
        for slot in self.table.slots().iter_mut().filter(|slot| slot.count > 0) {
            let Slot { key, count } = std::mem::take(slot);
            let bytes = key.to_le_bytes();
            visit(&bytes[..bytes[15].into()], count.into())?;
        }
        (self.used, self.counted) = (0, 0);
        Ok(())
    }
}
