//! The values of one key, out of the merge.

use marla_common::{Error, Result};
use marla_job_traits::Control;
use marla_shuffle::{Merge, Records};

/// How many records pass between two looks at whether the unit is still wanted.
const LOOK_EVERY: u32 = 1 << 12;

/// The values of one key, in bytewise order. They stream past, so there may be more than fit in memory.
pub struct Values<'a> {
    records: &'a mut Merge,
    control: &'a dyn Control,
    key: Vec<u8>,
    /// How many more times the current record is to be given.
    left: u64,
    /// Whether the current record belongs to a later key, or there is none.
    is_over: bool,
    distinct: Vec<u8>,
    passed: u32,
    error: Option<Error>,
}

impl<'a> Values<'a> {
    /// The next value.
    #[expect(clippy::should_implement_trait, reason = "a value is borrowed only until the next")]
    #[inline]
    pub fn next(&mut self) -> Option<&[u8]> {
        self.has_more().then(|| self.left -= 1)?;
        self.records.current().map(|(_, value)| value)
    }

    /// The next value, and how many are equal to it. All of them are passed at once.
    pub fn next_distinct(&mut self) -> Option<(&[u8], u64)> {
        let (_, value) = self.has_more().then(|| self.records.current())??;
        value.clone_into(&mut self.distinct);
        let mut count = 0;
        while self.has_more() && self.records.current().is_some_and(|(_, value)| value == self.distinct) {
            count += std::mem::take(&mut self.left);
        }
        Some((&self.distinct, count))
    }

    /// Passes all values that are left, and returns their number.
    pub fn count(&mut self) -> u64 {
        let mut count = 0;
        while self.has_more() {
            count += std::mem::take(&mut self.left);
        }
        count
    }

    #[inline]
    fn has_more(&mut self) -> bool {
        if self.left == 0 && !self.is_over {
            self.advance();
        }
        !self.is_over
    }

    #[inline]
    fn advance(&mut self) {
        self.passed = self.passed.wrapping_add(1);
        let is_cancelled = self.passed.is_multiple_of(LOOK_EVERY) && self.control.is_cancelled();
        if let Err(error) = if is_cancelled { Err(Error::cancelled()) } else { self.records.advance() } {
            (self.error, self.is_over) = (Some(error), true);
        } else if self.records.current().is_some_and(|(key, _)| key == self.key) {
            self.left = self.records.repeats();
        } else {
            self.is_over = true;
        }
    }

    /// If the values broke off, that is the error, whatever `visit` made of them.
    pub(super) fn for_each_key(
        records: &'a mut Merge,
        control: &'a dyn Control,
        mut visit: impl FnMut(&[u8], &mut Self) -> Result<()>,
    ) -> Result<()> {
        let (key, distinct) = Default::default();
        let mut values =
            Self { records, control, key, left: 0, is_over: true, distinct, passed: 0, error: None };
        let mut key = Vec::new();
        while let Some((next, _)) = values.records.current() {
            next.clone_into(&mut key);
            next.clone_into(&mut values.key);
            (values.left, values.is_over) = (values.records.repeats(), false);
            let visited = visit(&key, &mut values);
            if visited.is_ok() {
                values.count();
            }
            if let Some(error) = values.error {
                return Err(error);
            }
            visited?;
        }
        Ok(())
    }
}
