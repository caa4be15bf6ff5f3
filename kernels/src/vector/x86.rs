//! The AVX-512 and AVX2 vectors.

use std::arch::x86_64::*;

use super::intrinsics::vector;
use super::{
    AVX2_MICRO_TILE, AVX2_TILES, AVX512_ODD_TILES, AVX512_TILES, DEPTH, MicroTile, Routine, Transpose,
    Tuning, Vector, WIDE_MICRO_TILE,
};

/// Rows that get a narrow vector are at most two of them long, or three scalars.
const NARROW_TILES: &[usize] = &[8, 6];
const SCALAR_TILES: &[usize] = &[8, 4, 4];

fn avx512_tuning() -> Tuning {
    // Only AMD's processors have SSE4a, and AVX-VNNI came with Zen 5.
    let is_amd = is_x86_feature_detected!("sse4a");
    let is_zen4 = is_amd && !is_x86_feature_detected!("avxvnni");
    Tuning {
        // Zen 4 takes two cycles over each vector, which hides unaligned loads, but not a copy.
        packs: !is_zen4,
        // On Intel's, 512-bit blends share their two ports with the multiply-adds.
        odd_tiles: is_amd,
    }
}

vector! {
    F32x16(__m512) = [f32; 16], "avx512f", AVX512_TILES, narrower F32x8, column F32x8,
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps,
    |x| _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(x, x), in_order zmm_reg,
    odd_tiles AVX512_ODD_TILES, odd_columns 8, tuning avx512_tuning;

    const MICRO_TILE: MicroTile = WIDE_MICRO_TILE;

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        Self(_mm512_maskz_loadu_ps((1 << count) - 1, from))
    }
}
vector! {
    F64x8(__m512d) = [f64; 8], "avx512f", AVX512_TILES, narrower F64x4, column F64x4,
    _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_add_pd, _mm512_fmadd_pd,
    |x| _mm512_cmp_pd_mask::<_CMP_UNORD_Q>(x, x), in_order zmm_reg,
    odd_tiles AVX512_ODD_TILES, odd_columns 4, tuning avx512_tuning;

    const MICRO_TILE: MicroTile = WIDE_MICRO_TILE;

    #[inline(always)]
    unsafe fn load_first(from: *const f64, count: usize) -> Self {
        Self(_mm512_maskz_loadu_pd((1 << count) - 1, from))
    }
}
vector! {
    F32x8(__m256) = [f32; 8], "avx2,fma", AVX2_TILES, narrower F32x4, column F32x8,
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_fmadd_ps,
    |x| _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(x, x)), in_order ymm_reg, odd_tiles &[5];

    const MICRO_TILE: MicroTile = AVX2_MICRO_TILE;

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        Self(_mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), places)))
    }
}
vector! {
    F64x4(__m256d) = [f64; 4], "avx2,fma", AVX2_TILES, narrower F64x2, column F64x4,
    _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_add_pd, _mm256_fmadd_pd,
    |x| _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_UNORD_Q>(x, x)), in_order ymm_reg, odd_tiles &[4];

    const MICRO_TILE: MicroTile = AVX2_MICRO_TILE;

    #[inline(always)]
    unsafe fn load_first(from: *const f64, count: usize) -> Self {
        let places = _mm256_setr_epi64x(0, 1, 2, 3);
        Self(_mm256_maskload_pd(from, _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), places)))
    }
}
vector! {
    F32x4(__m128) = [f32; 4], "avx2,fma", NARROW_TILES, narrower F32x1, column F32x8,
    _mm_set1_ps, _mm_loadu_ps, _mm_storeu_ps, _mm_add_ps, _mm_fmadd_ps,
    |x| _mm_movemask_ps(_mm_cmpunord_ps(x, x))
}
vector! {
    F64x2(__m128d) = [f64; 2], "avx2,fma", NARROW_TILES, narrower F64x1, column F64x4,
    _mm_set1_pd, _mm_loadu_pd, _mm_storeu_pd, _mm_add_pd, _mm_fmadd_pd,
    |x| _mm_movemask_pd(_mm_cmpunord_pd(x, x))
}
vector! {
    F32x1(f32) = [f32; 1], "avx2,fma", SCALAR_TILES, narrower F32x1, column F32x8,
    f32::from, std::ptr::read, std::ptr::write, std::ops::Add::add, f32::mul_add, |x| u8::from(x.is_nan())
}
vector! {
    F64x1(f64) = [f64; 1], "avx2,fma", &[8], narrower F64x1, column F64x4,
    f64::from, std::ptr::read, std::ptr::write, std::ops::Add::add, f64::mul_add, |x| u8::from(x.is_nan())
}

// Both load the two halves of a register from different rows, so that no shuffle has to cross them.
impl Transpose for F32x8 {
    #[inline(always)]
    unsafe fn load_columns(from: *const f32, stride: usize) -> [Self; DEPTH] {
        // SAFETY: the caller vouches for the CPU, and for four elements in each of eight rows.
        unsafe {
            let r0 = _mm256_loadu2_m128(from.add(4 * stride), from);
            let r1 = _mm256_loadu2_m128(from.add(5 * stride), from.add(stride));
            let r2 = _mm256_loadu2_m128(from.add(6 * stride), from.add(2 * stride));
            let r3 = _mm256_loadu2_m128(from.add(7 * stride), from.add(3 * stride));
            let (low01, high01) = (_mm256_unpacklo_ps(r0, r1), _mm256_unpackhi_ps(r0, r1));
            let (low23, high23) = (_mm256_unpacklo_ps(r2, r3), _mm256_unpackhi_ps(r2, r3));
            [
                Self(_mm256_shuffle_ps::<0x44>(low01, low23)),
                Self(_mm256_shuffle_ps::<0xee>(low01, low23)),
                Self(_mm256_shuffle_ps::<0x44>(high01, high23)),
                Self(_mm256_shuffle_ps::<0xee>(high01, high23)),
            ]
        }
    }
}

impl Transpose for F64x4 {
    #[inline(always)]
    unsafe fn load_columns(from: *const f64, stride: usize) -> [Self; DEPTH] {
        // SAFETY: the caller vouches for the CPU, and for four elements in each of four rows.
        unsafe {
            let left0 = _mm256_loadu2_m128d(from.add(2 * stride), from);
            let left1 = _mm256_loadu2_m128d(from.add(3 * stride), from.add(stride));
            let right0 = _mm256_loadu2_m128d(from.add(2 * stride + 2), from.add(2));
            let right1 = _mm256_loadu2_m128d(from.add(3 * stride + 2), from.add(stride + 2));
            [
                Self(_mm256_unpacklo_pd(left0, left1)),
                Self(_mm256_unpackhi_pd(left0, left1)),
                Self(_mm256_unpacklo_pd(right0, right1)),
                Self(_mm256_unpackhi_pd(right0, right1)),
            ]
        }
    }
}
