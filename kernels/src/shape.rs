//! The sizes of a product.

/// An m×k matrix times a k×n one. `k` is the length of the inner index, and so of each element's sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub m: usize,
    pub k: usize,
    pub n: usize,
}
