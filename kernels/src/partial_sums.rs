//! Adds the parts of a product whose inner index was cut.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use crate::element::Element;
use crate::real::Real;

/// The running totals of many elements. What each addition rounds away is kept and added at the end, so the error
/// does not grow with the number of parts.
pub struct PartialSums<T> {
    totals: Vec<T>,
    errors: Vec<T>,
}

impl<T: Element> PartialSums<T> {
    pub fn new(len: usize) -> Self {
        Self { totals: vec![T::zeroed(); len], errors: vec![T::zeroed(); len] }
    }

    /// The bits depend on the order in which parts are added. Panics unless `part` has the length given to `new`.
    pub fn add(&mut self, part: &[T]) {
        assert_eq!(part.len(), self.totals.len());
        let totals: &mut [T::Part] = cast_slice_mut(&mut self.totals);
        let errors: &mut [T::Part] = cast_slice_mut(&mut self.errors);
        for ((total, error), &term) in totals.iter_mut().zip(errors).zip(cast_slice::<T, T::Part>(part)) {
            // Knuth's two-sum, which finds the rounding error of an addition exactly.
            let sum = *total + term;
            let from_term = sum - *total;
            *error = *error + ((*total - (sum - from_term)) + (term - from_term));
            *total = sum;
        }
    }

    /// Panics unless `result` has the length given to `new`.
    pub fn finish(&self, result: &mut [T]) {
        assert_eq!(result.len(), self.totals.len());
        let sums = cast_slice::<T, T::Part>(&self.totals).iter().zip(cast_slice::<T, T::Part>(&self.errors));
        for (place, (&total, &error)) in cast_slice_mut::<T, T::Part>(result).iter_mut().zip(sums) {
            // The error of an infinite total is NaN, and means nothing.
            *place = (total + if error.is_finite() { error } else { Zeroable::zeroed() }).canonical();
        }
    }
}
