//! Memory for the copies that the loops make, kept from call to call.

use bytemuck::{Pod, cast_slice_mut};

use crate::vector::CACHE_LINE;

/// No loop asks for more.
pub const MOST_BYTES: usize = 3 << 20;

#[derive(Default)]
pub struct Workspace(Vec<u8>);

impl Workspace {
    /// Slices of these lengths, each starting on a cache line. They hold whatever was left in them.
    pub fn slices<T: Pod, const N: usize>(&mut self, lengths: [usize; N]) -> [&mut [T]; N] {
        let sizes = lengths.map(|length| (length * size_of::<T>()).next_multiple_of(CACHE_LINE));
        let needed = sizes.iter().sum::<usize>() + CACHE_LINE;
        assert!(needed <= MOST_BYTES);
        if self.0.len() < needed {
            self.0 = vec![0; needed];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let mut rest = &mut self.0[start..];
        sizes.map(|size| {
            let slice;
            (slice, rest) = std::mem::take(&mut rest).split_at_mut(size);
            cast_slice_mut(slice)
        })
    }
}
