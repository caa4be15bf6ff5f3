//! One product, as the large and the thin loops are given it.

use crate::matrix::Matrix;

/// `c = a·b`, or `c += a·b`.
pub struct Problem<'a, T> {
    pub a: Matrix<&'a [T]>,
    pub b: Matrix<&'a [T]>,
    pub c: Matrix<&'a mut [T]>,
    pub accumulate: bool,
    /// Whether `c` is real and symmetric, so that one half may be copied from the other.
    pub is_symmetric: bool,
}

impl<T> Problem<'_, T> {
    /// `cᵀ = bᵀ·aᵀ`, which fills the same memory.
    pub fn transposed(self) -> Self {
        Self { a: self.b.transposed(), b: self.a.transposed(), c: self.c.transposed(), ..self }
    }
}
