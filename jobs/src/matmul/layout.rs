//! One product's shape, and how its output file is cut into units and tiles.
//!
//! A unit is whole aligned blocks of the file. A row that crosses a boundary is computed by both
//! neighbours, and each writes only its own bytes.

use std::ops::Range;

use marla_common::defaults::least_unit_bytes;
use marla_common::text::OsText;
use marla_common::{Error, Result, Unit};
use marla_kernels::is_small;
use marla_splitter::npy::{self, Header, shape_text};
use marla_storage::fs::BLOCK;
use serde::{Deserialize, Serialize};

use super::number::Dtype;
use super::operand::{Array, Operand};
use super::unit_size::matmul_unit_bytes;

/// A large product's band is cut into tiles no wider than this, which bounds a core's memory.
const TILE_COLUMNS: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Product {
    /// The output's name inside an output folder; empty when the output is this one file.
    pub name: OsText,
    pub a: Operand,
    pub b: Operand,
    pub dtype: Dtype,
    /// The stack's dimensions, with neighbours merged where both sides allow it. The last is a run.
    pub stack: Vec<u64>,
    pub m: u64,
    pub k: u64,
    pub n: u64,
    shape: Vec<u64>,
    data_offset: u64,
    unit_bytes: u64,
}

/// A rectangle of the output. Rows count through the whole stack.
#[derive(Clone, Debug, PartialEq)]
pub struct Tile {
    pub rows: Range<u64>,
    pub columns: Range<u64>,
}

pub fn length(range: &Range<u64>) -> usize {
    range.end.saturating_sub(range.start) as usize
}

impl Product {
    pub fn new(name: OsText, a: &Array, b: &Array) -> Result<Self> {
        let mismatch = |why: String, hint: &str| {
            let [left, right] =
                [a, b].map(|array| format!("{} of shape {}", array.name, shape_text(&array.header.shape)));
            Error::invalid(format!("cannot multiply {left} by {right}: {why}")).hint(hint)
        };
        let (mut left, mut right) = (a.axes(), b.axes());
        let (a_is_vector, b_is_vector) = (left.len() == 1, right.len() == 1);
        if a_is_vector {
            left.insert(0, (1, left[0].0));
        }
        if b_is_vector {
            right.push((1, 1));
        }
        let (a_matrix, b_matrix) = (left.split_off(left.len() - 2), right.split_off(right.len() - 2));
        let (m, k, n) = (a_matrix[0].0, a_matrix[1].0, b_matrix[1].0);
        if b_matrix[0].0 != k {
            let why = format!("the first has {k} columns and the second {} rows", b_matrix[0].0);
            return Err(mismatch(why, "these must be equal; are the files in the right order?"));
        }
        let rank = left.len().max(right.len());
        let padded = |axes: Vec<(u64, u64)>| std::iter::repeat_n((1, 0), rank - axes.len()).chain(axes);
        let mut shape = Vec::new();
        let mut stack: Vec<(u64, [u64; 2])> = Vec::new();
        for (a_axis, b_axis) in padded(left).zip(padded(right)) {
            let size = if a_axis.0 == 1 { b_axis.0 } else { a_axis.0 };
            if b_axis.0 != size && b_axis.0 != 1 {
                let why = format!("a stack of {} does not match one of {}", a_axis.0, b_axis.0);
                return Err(mismatch(why, "the sizes before the last two must be equal, or 1"));
            }
            shape.push(size);
            let strides = [a_axis, b_axis].map(|(size, stride)| if size == 1 { 0 } else { stride });
            match stack.last_mut() {
                _ if size == 1 => {}
                Some(outer) if outer.1 == strides.map(|stride| stride * size) => {
                    *outer = (outer.0.saturating_mul(size), strides)
                }
                _ => stack.push((size, strides)),
            }
        }
        shape.extend(
            [(m, a_is_vector), (n, b_is_vector)].iter().filter(|(_, dropped)| !dropped).map(|(size, _)| size),
        );
        let dtype = a.dtype.promoted(b.dtype);
        if npy::product(shape.iter().copied().chain([dtype.size() as u64]))
            .is_none_or(|bytes| bytes > 1 << 50)
        {
            return Err(mismatch(
                format!("the result, of shape {}, would fit on no disk", shape_text(&shape)),
                "check the shapes",
            ));
        }
        let operand = |side: usize, array: &Array, matrix: &[(u64, u64)]| Operand {
            input: array.input,
            dtype: array.dtype,
            data_offset: array.header.data_offset,
            stack_strides: stack.iter().map(|(_, strides)| strides[side]).collect(),
            row_stride: matrix[0].1,
            column_stride: matrix[1].1,
        };
        let (a, b) = (operand(0, a, &a_matrix), operand(1, b, &b_matrix));
        let stack = stack.iter().map(|&(size, _)| size).collect();
        let mut product = Self { name, a, b, dtype, stack, m, k, n, shape, data_offset: 0, unit_bytes: 0 };
        product.data_offset = product.header().len() as u64;
        product.unit_bytes = product.choose_unit_bytes();
        Ok(product)
    }

    /// From the shapes alone. Journals count in these units, so a change here needs a new job directory version.
    fn choose_unit_bytes(&self) -> u64 {
        if self.is_small() {
            return matmul_unit_bytes(self.file_size());
        }
        // Every band reads all of B, so bands are tall once there are enough of them.
        let rows = (self.rows() / 8).clamp(256, 1024).min(self.m.max(256));
        (rows * self.row_bytes() + self.data_offset)
            .next_multiple_of(BLOCK)
            .max(least_unit_bytes(self.file_size()))
    }

    pub fn is_small(&self) -> bool {
        is_small(self.k as usize, self.n as usize)
    }

    pub fn header(&self) -> Vec<u8> {
        Header::new(&self.dtype.code(), self.dtype.size() as u64, self.shape.clone()).to_bytes()
    }

    fn rows(&self) -> u64 {
        self.stack.iter().product::<u64>() * self.m
    }

    fn row_bytes(&self) -> u64 {
        self.n * self.dtype.size() as u64
    }

    pub fn file_size(&self) -> u64 {
        self.data_offset + self.rows() * self.row_bytes()
    }

    pub fn units(&self) -> u64 {
        self.file_size().div_ceil(self.unit_bytes)
    }

    pub fn bytes(&self, unit: Unit) -> Range<u64> {
        unit * self.unit_bytes..((unit + 1) * self.unit_bytes).min(self.file_size())
    }

    /// The unit's elements, counted through the whole output.
    fn elements(&self, unit: Unit) -> Range<u64> {
        let element = |byte: u64| byte.saturating_sub(self.data_offset) / self.dtype.size() as u64;
        element(self.bytes(unit).start)..element(self.bytes(unit).end)
    }

    pub fn tiles(&self, unit: Unit) -> impl Iterator<Item = Tile> {
        let (elements, n) = (self.elements(unit), self.n.max(1));
        let rows = elements.start / n..elements.end.div_ceil(n);
        let width = if self.is_small() { n } else { TILE_COLUMNS };
        let starts = (0..if elements.is_empty() { 0 } else { n }).step_by(width as usize);
        starts.map(move |start| Tile { rows: rows.clone(), columns: start..(start + width).min(n) })
    }

    /// The columns of one of the tile's rows that belong to the unit.
    pub fn own_columns(&self, unit: Unit, tile: &Tile, row: u64) -> Range<u64> {
        let (elements, first) = (self.elements(unit), row * self.n);
        let clip = |element: u64| element.saturating_sub(first).clamp(tile.columns.start, tile.columns.end);
        clip(elements.start)..clip(elements.end)
    }

    /// The unit's bytes within a tile: where each stretch lies in the file, and where among the tile's bytes.
    pub fn segments(&self, unit: Unit, tile: &Tile) -> Vec<(u64, Range<usize>)> {
        let (size, width) = (self.dtype.size() as u64, length(&tile.columns) as u64);
        let segment = |first: u64, last: u64| {
            let (start, end) =
                (self.own_columns(unit, tile, first).start, self.own_columns(unit, tile, last).end);
            let within = |row: u64, column: u64| {
                (((row - tile.rows.start) * width + column - tile.columns.start) * size) as usize
            };
            (self.data_offset + (first * self.n + start) * size, within(first, start)..within(last, end))
        };
        match width == self.n {
            true => vec![segment(tile.rows.start, tile.rows.end - 1)],
            false => tile
                .rows
                .clone()
                .map(|row| segment(row, row))
                .filter(|(_, within)| !within.is_empty())
                .collect(),
        }
    }
}

/// The products of a job, whose units are numbered one after another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Products(Vec<(Unit, Product)>);

impl Products {
    pub fn new(products: Vec<Product>) -> Self {
        let mut end = 0;
        let numbered = |product: Product| {
            end += product.units();
            (end - product.units(), product)
        };
        Self(products.into_iter().map(numbered).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Product> {
        self.0.iter().map(|(_, product)| product)
    }

    /// The product that a unit belongs to, its place among the products, and the unit's number within it.
    pub fn locate(&self, unit: Unit) -> (&Product, usize, Unit) {
        let place = self.0.partition_point(|&(first, _)| first <= unit) - 1;
        (&self.0[place].1, place, unit - self.0[place].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn product(a: &[u64], b: &[u64]) -> Product {
        let dtype = Dtype::parse("<f4").unwrap();
        let array = |shape: &[u64]| Array {
            input: 0,
            name: String::new(),
            dtype,
            header: Header::new("<f4", 4, shape.to_vec()),
        };
        Product::new(OsText::default(), &array(a), &array(b)).unwrap()
    }

    #[test]
    fn units_write_every_byte_once_and_never_share_a_block() {
        let shapes: [(&[u64], &[u64]); 6] = [
            (&[5000, 33, 33], &[33, 33]),
            (&[7, 1, 100, 3], &[9, 3, 129]),
            (&[1000, 300], &[300, 701]),
            (&[600, 200], &[200, 40_001]),
            (&[0, 3, 3], &[3, 3]),
            (&[9], &[9]),
        ];
        for (a, b) in shapes {
            let product = product(a, b);
            let mut next = product.header().len() as u64;
            for unit in 0..product.units() {
                let mut segments: Vec<_> =
                    product.tiles(unit).flat_map(|tile| product.segments(unit, &tile)).collect();
                segments.sort_by_key(|(offset, _)| *offset);
                assert!(unit == 0 || next.is_multiple_of(BLOCK), "{a:?} by {b:?}, unit {unit}");
                for (offset, within) in segments {
                    assert_eq!(offset, next, "{a:?} by {b:?}, unit {unit}");
                    next += within.len() as u64;
                }
            }
            assert_eq!(next, product.file_size());
        }
    }

    #[test]
    fn a_large_product_is_cut_into_bands_of_at_least_256_rows() {
        let product = product(&[4096, 4096], &[4096, 4096]);
        assert!(product.units() >= 8);
        assert!(
            (0..product.units() - 1)
                .flat_map(|unit| product.tiles(unit))
                .all(|tile| length(&tile.rows) >= 256)
        );
    }
}
