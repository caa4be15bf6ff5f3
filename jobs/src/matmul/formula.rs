//! How the elements of one result follow from its operands.

use marla_kernels::{Shape, is_small};
use serde::{Deserialize, Serialize};

use super::view::{Axes, View};

/// A chain reads whole matrices. One that has more elements than this is taken row by row.
const LARGEST_WHOLE_MATRIX: u64 = 1 << 16;
/// A matrix with longer rows and more elements than these is too much work for the few bytes that it yields.
const LONGEST_SMALL_ROW: u64 = 1024;
const LARGEST_SMALL_MATRIX: u64 = 1 << 22;

/// The products of two stacks of matrices, one by one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Factors {
    pub a: View,
    pub b: View,
}

/// One product of a chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub factors: Factors,
    /// The rows of each matrix before any were moved into the stack. The order of sums follows from it.
    pub whole_rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Formula {
    /// Products of small matrices, many at a time, whose results stay in memory until the last.
    Chain(Vec<Link>),
    /// A product whose operands are read panel by panel.
    Large(Factors),
    /// One matrix that holds an earlier result with its axes in another order.
    Copy(View),
}

impl Factors {
    pub fn shape(&self) -> Shape {
        let [m, k, n] = [&self.a.rows, &self.a.columns, &self.b.columns].map(|axes| axes.size() as usize);
        Shape { m, k, n }
    }

    pub fn is_small(&self) -> bool {
        let Shape { m, k, n } = self.shape();
        let is_heavy = k as u64 > LONGEST_SMALL_ROW && m.saturating_mul(k) as u64 > LARGEST_SMALL_MATRIX;
        is_small(k.max(1), n) && !is_heavy
    }

    pub fn has_whole_matrices(&self) -> bool {
        let Shape { m, k, n } = self.shape();
        m.saturating_mul(k.max(n)) as u64 <= LARGEST_WHOLE_MATRIX
    }
}

impl Link {
    pub fn new(factors: Factors) -> Self {
        Self { whole_rows: factors.a.rows.size(), factors }
    }

    /// The same product, as a stack of single rows that are each multiplied by their matrix of `b`.
    pub fn row_by_row(mut self) -> Self {
        let Factors { a, b } = &mut self.factors;
        a.stack = a.stack.followed_by(&std::mem::take(&mut a.rows));
        b.stack = b.stack.followed_by(&Axes::from_iter([(self.whole_rows, 0)]));
        self
    }
}

impl Formula {
    /// The operand whose rows are the result's, and the one whose columns are.
    pub fn sides(&self) -> (&View, &View) {
        match self {
            Self::Chain(links) => {
                let Factors { a, b } = &links[links.len() - 1].factors;
                (a, b)
            }
            Self::Large(Factors { a, b }) => (a, b),
            Self::Copy(view) => (view, view),
        }
    }

    pub fn operands(&self) -> Vec<&View> {
        match self {
            Self::Chain(links) => links.iter().flat_map(|link| [&link.factors.a, &link.factors.b]).collect(),
            Self::Large(Factors { a, b }) => vec![a, b],
            Self::Copy(view) => vec![view],
        }
    }

    pub fn matrices(&self) -> u64 {
        self.sides().0.stack.size()
    }

    /// Of each matrix of the result.
    pub fn rows(&self) -> u64 {
        self.sides().0.rows.size()
    }

    pub fn columns(&self) -> u64 {
        self.sides().1.columns.size()
    }

    /// How many terms each element has.
    pub fn terms(&self) -> u64 {
        if let Self::Copy(_) = self { 1 } else { self.sides().0.columns.size() }
    }
}
