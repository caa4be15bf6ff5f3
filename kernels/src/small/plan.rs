//! Covers `c` with tiles. Only geometry: nothing here touches a matrix.
//!
//! Nothing is masked or padded. Where a row is not a whole number of vectors, the last vector steps back and
//! computes some elements twice, to the same bits; a row shorter than a vector gets a narrower vector.

use std::ops::Range;

use super::routine::Compiled;
use super::{column, odd_tile, pack, tile};
use crate::shape::Shape;
use crate::vector::{DEPTH, Vector};

/// A `b` larger than this is packed, panel by panel, if at least `PACK_ROWS` rows will use the copy.
const PACK_BYTES: usize = 16 * 1024;
const PACK_ROWS: usize = 32;

/// Tiles of one size, one below the other.
pub struct Stack<T> {
    pub routine: Compiled<T>,
    pub row: usize,
    pub tiles: usize,
    pub column: usize,
    /// As in [`Operands`](super::routine::Operands).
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
    let tuning = V::tuning();
    let packed = tuning.packs && m >= PACK_ROWS && k * n * size_of::<V::Real>() > PACK_BYTES;
    let widest = if packed { V::PACKED_WIDTH } else { V::TILE_ROWS.len() };
    let odd_width = odd_width::<V>(n, packed).filter(|_| tuning.odd_tiles);
    let odd_column = n % V::LANES == 1 && odd_width.is_none() && has_columns::<V>(shape);
    let tiled = odd_width.map_or(n - usize::from(odd_column), |width| (n / V::LANES - width) * V::LANES);
    let mut start = 0;
    for (width, panels) in split_evenly(tiled.div_ceil(V::LANES), widest) {
        for _ in 0..panels {
            let end = tiled.min(start + width * V::LANES);
            panel::<V>(m, start.min(end - V::LANES)..end, packed, &mut stacks);
            start = end;
        }
    }
    if odd_width.is_some() {
        odd_panel::<V>(m, tiled..n, packed, &mut stacks);
    } else if odd_column {
        last_column::<V>(shape, &mut stacks);
    }
    stacks
}

fn has_columns<V: Vector>(Shape { m, k, .. }: Shape) -> bool {
    V::LANES > 1 && V::Column::LANES > 1 && m >= V::Column::LANES && k >= DEPTH
}

/// How many whole vectors go with a row's odd columns, if a tile can carry those.
fn odd_width<V: Vector>(n: usize, packed: bool) -> Option<usize> {
    let (vectors, odd) = (n / V::LANES, n % V::LANES);
    let fits = |width| odd_tile::most_rows::<V>(width, odd) > 0;
    // Where tiles are only two wide, a packed panel of three and a column apart do better.
    if packed && !fits(3) {
        return None;
    }
    // No panel of one vector may be left, since it is bound by its loads.
    [vectors, 3, 2].into_iter().find(|&width| fits(width) && (vectors == width || vectors > width + 1))
}

fn panel<V: Vector>(m: usize, columns: Range<usize>, packed: bool, stacks: &mut Vec<Stack<V::Real>>) {
    let width = columns.len().div_ceil(V::LANES);
    let heights = split_evenly(m, V::TILE_ROWS[width - 1]);
    pile::<V>(heights, |rows| tile::routine::<V>(rows, width), columns, packed, stacks);
}

fn odd_panel<V: Vector>(m: usize, columns: Range<usize>, packed: bool, stacks: &mut Vec<Stack<V::Real>>) {
    let (width, odd) = (columns.len() / V::LANES, columns.len() % V::LANES);
    let heights = split_evenly(m, odd_tile::most_rows::<V>(width, odd));
    pile::<V>(heights, |rows| odd_tile::routine::<V>(rows, width, odd), columns, packed, stacks);
}

/// A panel's stacks, from the top.
fn pile<V: Vector>(
    heights: impl Iterator<Item = (usize, usize)>,
    routine: impl Fn(usize) -> Compiled<V::Real>,
    columns: Range<usize>,
    packed: bool,
    stacks: &mut Vec<Stack<V::Real>>,
) {
    let (mut row, column, last) = (0, columns.start, columns.len() - V::LANES);
    let width = columns.len().div_ceil(V::LANES);
    for (height, tiles) in heights {
        let pack = (row == 0).then(|| pack::routine::<V>(width));
        let source = if packed { Source::Packed { stride: width * V::LANES, pack } } else { Source::InPlace };
        stacks.push(Stack { routine: routine(height), row, tiles, column, last, source });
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
