//! A bound on the files that a job holds open.

use std::sync::{Arc, Mutex};

use marla_common::lock;

/// Keeps the most recently used files open, so that a job may have more files than it may open at once.
pub struct OpenFiles<K, F> {
    recent: Mutex<Vec<(K, Arc<F>)>>,
}

impl<K, F> Default for OpenFiles<K, F> {
    fn default() -> Self {
        Self { recent: Mutex::default() }
    }
}

impl<K: PartialEq, F> OpenFiles<K, F> {
    const MOST: usize = 16;

    pub fn get<E>(&self, key: K, open: impl FnOnce() -> Result<F, E>) -> Result<Arc<F>, E> {
        let known = {
            let mut recent = lock(&self.recent);
            recent.iter().rposition(|(other, _)| *other == key).map(|place| {
                recent[place..].rotate_left(1);
                recent[recent.len() - 1].1.clone()
            })
        };
        if let Some(file) = known {
            return Ok(file);
        }
        let file = Arc::new(open()?);
        let mut recent = lock(&self.recent);
        if recent.len() >= Self::MOST {
            recent.remove(0);
        }
        recent.push((key, file.clone()));
        Ok(file)
    }
}
