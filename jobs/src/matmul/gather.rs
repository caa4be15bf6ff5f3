//! Collects numbers that lie scattered in a file, or are of another type, in few reads.

use marla_common::Result;
use marla_storage::input::ReadAt;

use super::number::Number;
use super::operand::Operand;
use super::source::Source;

/// Reading through a gap of this many bytes is cheaper than another system call.
const GAP: u64 = 4096;

/// The most that one read for scattered elements takes in, and the most that is read ahead of need.
pub const SPAN: u64 = 2 << 20;

#[derive(Clone, Copy)]
pub struct Axis {
    pub size: u64,
    /// In the file, and in the buffer.
    pub stride: u64,
    pub target: u64,
}

pub struct Gather<'a, T> {
    pub source: &'a Source,
    pub operand: &'a Operand,
    pub raw: &'a mut Vec<u8>,
    pub numbers: &'a mut [T],
}

impl<T: Number> Gather<'_, T> {
    /// Halves the box along its widest axis until one read covers it without much waste. The narrowest axis is first.
    pub fn run(&mut self, first: u64, target: u64, mut axes: [Axis; 3]) -> Result<()> {
        let (dtype, size) = (self.operand.dtype, self.operand.dtype.size() as u64);
        let span = (axes.iter().map(|axis| (axis.size - 1) * axis.stride).sum::<u64>() + 1) * size;
        if let Some(widest) = axes.iter().rposition(|axis| axis.size > 1) {
            let inner: u64 = axes[..widest].iter().map(|axis| (axis.size - 1) * axis.stride).sum();
            if span > SPAN || axes[widest].stride.saturating_sub(inner) * size > GAP {
                let Axis { size: whole, stride, target: step } = axes[widest];
                axes[widest].size = whole / 2;
                self.run(first, target, axes)?;
                axes[widest].size = whole - whole / 2;
                return self.run(first + whole / 2 * stride, target + whole / 2 * step, axes);
            }
        }
        self.raw.resize(span as usize, 0);
        self.source.input.read_exact_at(self.raw, self.operand.data_offset + first * size)?;
        axes.sort_by_key(|axis| axis.size == 1);
        let [inner, middle, outer] = axes;
        for (i, j) in (0..outer.size).flat_map(|i| (0..middle.size).map(move |j| (i, j))) {
            let from = &self.raw[((i * outer.stride + j * middle.stride) * size) as usize..];
            let to = &mut self.numbers[(target + i * outer.target + j * middle.target) as usize..];
            if dtype == T::DTYPE && (inner.stride, inner.target) == (1, 1) {
                let to: &mut [u8] = bytemuck::cast_slice_mut(&mut to[..inner.size as usize]);
                to.copy_from_slice(&from[..to.len()]);
                continue;
            }
            for place in 0..inner.size {
                to[(place * inner.target) as usize] =
                    T::narrow(dtype.decode(&from[(place * inner.stride * size) as usize..]));
            }
        }
        Ok(())
    }
}
