//! The NEON vectors. With so few lanes, an odd column is not worth a loop of its own.

use std::arch::aarch64::*;

use super::intrinsics::vector;
use super::portable::Scalar;
use super::{MicroTile, Routine, Vector, WIDE_MICRO_TILE};

const TILES: &[usize] = &[8, 8, 6, 5];

vector! {
    F32x4(float32x4_t) = [f32; 4], "neon", TILES, narrower Scalar<f32>, column Scalar<f32>,
    vdupq_n_f32, vld1q_f32, vst1q_f32, vaddq_f32, mul_add_f32,
    |x| u8::from(vmaxvq_f32(x).is_nan()), in_order vreg, odd_tiles &[];

    const MICRO_TILE: MicroTile = WIDE_MICRO_TILE;
}
vector! {
    F64x2(float64x2_t) = [f64; 2], "neon", TILES, narrower Scalar<f64>, column Scalar<f64>,
    vdupq_n_f64, vld1q_f64, vst1q_f64, vaddq_f64, mul_add_f64,
    |x| u8::from(vmaxvq_f64(x).is_nan()), in_order vreg, odd_tiles &[];

    const MICRO_TILE: MicroTile = WIDE_MICRO_TILE;
}

// NEON names the sum first.
#[inline]
#[target_feature(enable = "neon")]
fn mul_add_f32(a: float32x4_t, b: float32x4_t, sum: float32x4_t) -> float32x4_t {
    vfmaq_f32(sum, a, b)
}

#[inline]
#[target_feature(enable = "neon")]
fn mul_add_f64(a: float64x2_t, b: float64x2_t, sum: float64x2_t) -> float64x2_t {
    vfmaq_f64(sum, a, b)
}
