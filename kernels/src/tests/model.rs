//! AVX-512's lanes and tiles on plain arrays, so that its plans and loops are tested on any CPU.

use super::Float;
use crate::vector::portable::{Array, Layout, Scalar};
use crate::vector::{AVX512_ODD_TILES, AVX512_TILES, MicroTile, Transpose, Vector, WIDE_MICRO_TILE};

pub trait Modelled: Float {
    type Avx512<const ODD_TILES: bool>: Vector<Real = Self>;
    type Half: Transpose<Real = Self>;
}

impl Modelled for f32 {
    type Avx512<const ODD_TILES: bool> = Array<f32, 16, Full<ODD_TILES>>;
    type Half = Array<f32, 8, Half>;
}

impl Modelled for f64 {
    type Avx512<const ODD_TILES: bool> = Array<f64, 8, Full<ODD_TILES>>;
    type Half = Array<f64, 4, Half>;
}

#[derive(Clone, Copy)]
pub struct Full<const ODD_TILES: bool>;

impl<T: Modelled, const ODD_TILES: bool> Layout<T> for Full<ODD_TILES> {
    type Narrower = T::Half;
    type Column = T::Half;
    const TILE_ROWS: &[usize] = AVX512_TILES;
    const ODD_TILE_ROWS: &[usize] = if ODD_TILES { AVX512_ODD_TILES } else { &[] };
    const MICRO_TILE: MicroTile = WIDE_MICRO_TILE;
}

/// Stands in for AVX2, whose own tiles run natively.
#[derive(Clone, Copy)]
pub struct Half;

impl<T: Modelled> Layout<T> for Half {
    type Narrower = Scalar<T>;
    type Column = T::Half;
    const TILE_ROWS: &[usize] = &[2];
}
