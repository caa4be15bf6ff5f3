//! A batch of products whose slices are known to fit their shape: the kernels' memory safety rests on it.

use crate::shape::Shape;

/// At least one product, with no size zero.
pub struct Batch<'a, T> {
    shape: Shape,
    a: &'a [T],
    b: &'a [T],
    c: &'a mut [T],
}

impl<'a, T> Batch<'a, T> {
    /// Returns `None` if there is nothing to multiply, and panics if a slice does not fit the shape.
    pub fn new(shape: Shape, a: &'a [T], b: &'a [T], c: &'a mut [T]) -> Option<Self> {
        if c.is_empty() {
            return None;
        }
        let Shape { m, k, n } = shape;
        let count = c.len().checked_div(m.saturating_mul(n)).unwrap_or(0);
        assert!(count > 0 && count * m * n == c.len(), "c has {} elements: no batch of {shape:?}", c.len());
        for (name, len, one) in [("a", a.len(), m.saturating_mul(k)), ("b", b.len(), k.saturating_mul(n))] {
            assert!(
                len == one || len == one.saturating_mul(count),
                "{name} has {len} elements: neither one nor {count} matrices for {shape:?}"
            );
        }
        (k > 0).then_some(Batch { shape, a, b, c })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn count(&self) -> usize {
        self.c.len() / (self.shape.m * self.shape.n)
    }

    /// The distance from one matrix to the next in `a`, `b` and `c`: zero for one that is broadcast.
    pub fn steps(&self) -> [usize; 3] {
        let Shape { m, k, n } = self.shape;
        let step = |len, one| if len == one { 0 } else { one };
        [step(self.a.len(), m * k), step(self.b.len(), k * n), m * n]
    }

    pub fn into_slices(self) -> (&'a [T], &'a [T], &'a mut [T]) {
        (self.a, self.b, self.c)
    }
}
