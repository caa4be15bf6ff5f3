//! Keeps the most recently used values, up to a total size.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

struct Entry<V> {
    value: V,
    size: u64,
    last_use: u64,
}

pub struct Recent<K, V> {
    entries: HashMap<K, Entry<V>>,
    by_last_use: BTreeMap<u64, K>,
    uses: u64,
    size: u64,
    capacity: u64,
}

impl<K: Clone + Eq + Hash, V: Clone> Recent<K, V> {
    pub fn new(capacity: u64) -> Self {
        Self { entries: HashMap::new(), by_last_use: BTreeMap::new(), uses: 0, size: 0, capacity }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.get_mut(key)?;
        self.uses += 1;
        let key = self.by_last_use.remove(&std::mem::replace(&mut entry.last_use, self.uses))?;
        self.by_last_use.insert(self.uses, key);
        Some(entry.value.clone())
    }

    /// Returns the values that had to make room.
    pub fn insert(&mut self, key: K, value: V, size: u64) -> Vec<V> {
        let mut dropped = Vec::from_iter(self.remove(&key));
        while self.size + size > self.capacity
            && let Some(oldest) = self.by_last_use.values().next().cloned()
        {
            dropped.extend(self.remove(&oldest));
        }
        self.uses += 1;
        self.size += size;
        self.by_last_use.insert(self.uses, key.clone());
        self.entries.insert(key, Entry { value, size, last_use: self.uses });
        dropped
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.remove(key)?;
        self.by_last_use.remove(&entry.last_use);
        self.size -= entry.size;
        Some(entry.value)
    }
}
