//! Covers `c` with tiles. Only geometry: nothing here touches a matrix.
//!
//! Nothing is masked or padded. Where a row is not a whole number of vectors, the last vector steps back and
//! computes some elements twice, to the same bits; a row shorter than a vector gets a narrower vector.

use std::ops::Range;

use crate::routine::Compiled;
use crate::vector::{DEPTH, Vector};
use crate::{Shape, column, odd_tile, pack, tile};

/// A `b` larger than this is packed, panel by panel, if at least `PACK_ROWS` rows will use the copy.
const PACK_BYTES: usize = 16 * 1024;
const PACK_ROWS: usize = 32;

/// Tiles of one size, one below the other.
pub struct Stack<T> {
    pub routine: Compiled<T>,
    pub row: usize,
    pub tiles: usize,
    pub column: usize,
    /// As in [`Operands`](crate::routine::Operands).
    pub last: usize,
    pub source: Source<T>,
}

/// Where a stack finds its columns of `b`.
#[derive(Clone, Copy)]
pub enum Source<T> {
    InPlace,
    /// In a copy with rows `stride` apart, which `pack` must make first, unless the stack before made it.
    Packed {
        stride: usize,
        pack: Option<Compiled<T>>,
    },
}

/// Stacks that cover an m×n matrix and stay inside it, in the order to run them. No size may be zero.
pub fn cover<V: Vector>(shape: Shape) -> Vec<Stack<V::Real>> {
    let Shape { m, k, n } = shape;
    if n < V::LANES && !(n == 1 && has_columns::<V>(shape)) {
        return cover::<V::Narrower>(shape);
    }
    let mut stacks = Vec::with_capacity(16);
    let packed = m >= PACK_ROWS && k * n * size_of::<V::Real>() > PACK_BYTES && V::LANES > 1;
    let widest = if packed { V::PACKED_WIDTH } else { V::TILE_ROWS.len() };
    let odd = n % V::LANES == 1;
    // An odd tile must not leave a panel of one vector, which is bound by its loads.
    let odd_tiles = odd && odd_tile::pays::<V>() && !packed && !matches!(n / V::LANES, 0 | 1 | 3);
    let odd_column = odd && !odd_tiles && has_columns::<V>(shape);
    let tiled = if odd_tiles { n - 1 - odd_tile::WIDTH * V::LANES } else { n - usize::from(odd_column) };
    let mut start = 0;
    for (width, panels) in split_evenly(tiled.div_ceil(V::LANES), widest) {
        for _ in 0..panels {
            let end = tiled.min(start + width * V::LANES);
            panel::<V>(m, start.min(end - V::LANES)..end, packed, &mut stacks);
            start = end;
        }
    }
    if odd_tiles {
        odd_panel::<V>(m, tiled, &mut stacks);
    } else if odd_column {
        last_column::<V>(shape, &mut stacks);
    }
    stacks
}

fn has_columns<V: Vector>(Shape { m, k, .. }: Shape) -> bool {
    V::LANES > 1 && V::Column::LANES > 1 && m >= V::Column::LANES && k >= DEPTH
}

fn panel<V: Vector>(m: usize, columns: Range<usize>, packed: bool, stacks: &mut Vec<Stack<V::Real>>) {
    let width = columns.len().div_ceil(V::LANES);
    let (mut row, column, last) = (0, columns.start, columns.len() - V::LANES);
    for (height, tiles) in split_evenly(m, V::TILE_ROWS[width - 1]) {
        let pack = (row == 0).then(pack::routine::<V>);
        let source = if packed { Source::Packed { stride: width * V::LANES, pack } } else { Source::InPlace };
        stacks.push(Stack { routine: tile::routine::<V>(height, width), row, tiles, column, last, source });
        row += height * tiles;
    }
}

fn odd_panel<V: Vector>(m: usize, column: usize, stacks: &mut Vec<Stack<V::Real>>) {
    let mut row = 0;
    for (height, tiles) in split_evenly(m, V::ODD_TILE_ROWS) {
        let routine = odd_tile::routine::<V>(height);
        stacks.push(Stack { routine, row, tiles, column, last: 0, source: Source::InPlace });
        row += height * tiles;
    }
}

fn last_column<V: Vector>(Shape { m, n, .. }: Shape, stacks: &mut Vec<Stack<V::Real>>) {
    let lanes = V::Column::LANES;
    let mut start = 0;
    for (chains, tiles) in split_evenly(m.div_ceil(lanes), column::MOST_CHAINS) {
        let routine = column::routine::<V::Column>(chains);
        for _ in 0..tiles {
            let end = m.min(start + chains * lanes);
            let last = end - lanes - start;
            stacks.push(Stack {
                routine,
                row: start,
                tiles: 1,
                column: n - 1,
                last,
                source: Source::InPlace,
            });
            start = end;
        }
    }
}

/// Cuts `total` into the fewest pieces of at most `most`, as (size, how many). Even pieces avoid a last small
/// tile, which has too few sums to hide the latency of a multiply-add.
fn split_evenly(total: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let pieces = total.div_ceil(most);
    let size = total / pieces.max(1);
    let larger = total - size * pieces;
    [(size + 1, larger), (size, pieces - larger)].into_iter().filter(|&(_, count)| count > 0)
}
