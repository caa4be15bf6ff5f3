//! A batch of products whose slices are known to fit their shape: the small loops' memory safety rests on it.

use crate::shape::Shape;

/// At least one product of contiguous matrices, with no size zero. The slices hold real numbers.
pub struct Batch<'a, T> {
    shape: Shape,
    parts: usize,
    a: &'a [T],
    b: &'a [T],
    c: &'a mut [T],
}

impl<'a, T> Batch<'a, T> {
    /// Each element is `parts` real numbers. Returns `None` if there is nothing to multiply, and panics if a slice
    /// does not fit the shape.
    pub fn new(shape: Shape, parts: usize, a: &'a [T], b: &'a [T], c: &'a mut [T]) -> Option<Self> {
        if c.is_empty() {
            return None;
        }
        let Shape { m, k, n } = shape;
        let size = |rows: usize, columns| rows.saturating_mul(columns).saturating_mul(parts);
        let count = c.len().checked_div(size(m, n)).unwrap_or(0);
        assert!(count > 0 && count * size(m, n) == c.len(), "c holds no batch of {shape:?}");
        for (name, len, one) in [("a", a.len(), size(m, k)), ("b", b.len(), size(k, n))] {
            assert!(
                len == one || len == one.saturating_mul(count),
                "{name} holds neither one nor {count} matrices for {shape:?}"
            );
        }
        (k > 0).then_some(Batch { shape, parts, a, b, c })
    }

    /// Many matrices times one, as a single tall product, which has fewer short tiles. Any other batch stays.
    pub fn joined(mut self) -> Self {
        let [a_step, b_step, _] = self.steps();
        if a_step != 0 && b_step == 0 {
            self.shape.m *= self.count();
        }
        self
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn parts(&self) -> usize {
        self.parts
    }

    pub fn count(&self) -> usize {
        self.c.len() / (self.shape.m * self.shape.n * self.parts)
    }

    /// The distance from one matrix to the next in `a`, `b` and `c`: zero for one that is broadcast.
    pub fn steps(&self) -> [usize; 3] {
        let Shape { m, k, n } = self.shape;
        let step = |len, one| if len == one * self.parts { 0 } else { one * self.parts };
        [step(self.a.len(), m * k), step(self.b.len(), k * n), m * n * self.parts]
    }

    pub fn into_slices(self) -> (&'a [T], &'a [T], &'a mut [T]) {
        (self.a, self.b, self.c)
    }
}
