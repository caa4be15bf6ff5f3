//! Matrix products on one thread, with a kernel per instruction set chosen at run time. Internal to marla.
//!
//! Matrices are row-major and in native byte order. This crate does no I/O and starts no threads. The bits of
//! a small product must never depend on the kernel, the batch or how the rows were cut: each element is one
//! chain of fused multiply-adds, from +0, in the order of the inner index.

mod batch;
mod column;
mod complex;
mod dispatch;
mod element;
mod execute;
mod kernel;
mod large;
mod odd_tile;
mod pack;
mod plan;
mod real;
mod routine;
mod shape;
mod small;
#[cfg(test)]
mod tests;
mod tile;
mod vector;

pub use element::Element;
pub use kernel::Kernel;
pub use large::{Strided, multiply_large};
pub use num_complex::Complex;
pub use shape::Shape;
pub use small::{is_small, multiply_small};
