//! From what the user typed to formulas. Nothing here reads a file, or knows how work is shared.

mod contraction;
mod matmul;
mod order;
mod rounds;
mod subscripts;

pub use matmul::matmul;
pub use rounds::{Planned, einsum};
pub use subscripts::Subscripts;
