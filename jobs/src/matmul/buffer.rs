//! Memory for numbers, and how a worker shares out `--buffer-size`.

use bytemuck::Pod;
use marla_common::{Error, Result};
use memmap2::{Advice, MmapMut};

const DEFAULT_BYTES_PER_CORE: u64 = 128 << 20;
/// With less, the reads would be too small and too many. A smaller `--buffer-size` counts as this much.
const LEAST_BYTES_PER_CORE: u64 = 8 << 20;

/// In bytes. No result depends on any of these.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The rows of the result that a core holds at once.
    pub slab: u64,
    /// Each of the two panels that a core multiplies.
    pub panel: u64,
    /// The panels that all cores of the worker keep for one another.
    pub shared: u64,
}

impl Budget {
    pub fn new(buffer_size: Option<u64>, slots: u32) -> Self {
        let slots = u64::from(slots);
        let each = buffer_size.map_or(DEFAULT_BYTES_PER_CORE, |size| size / slots).max(LEAST_BYTES_PER_CORE);
        Self { slab: each / 4, panel: each / 8, shared: each / 2 * slots }
    }

    /// A core that verifies holds a slab twice: as it was written, and as it should be.
    pub fn for_verifying(self) -> Self {
        Self { shared: self.shared / 2, ..self }
    }
}

/// Mapped, not allocated: it is then aligned for every type, takes few page faults, and goes back to the system at once.
#[derive(Default)]
pub struct Buffer(Option<MmapMut>);

impl Buffer {
    pub fn capacity(&self) -> usize {
        self.0.as_ref().map_or(0, |map| map.len())
    }

    /// Room for `count` values. What the buffer held is lost if it has to grow.
    pub fn room<T: Pod>(&mut self, count: usize) -> Result<&mut [T]> {
        let bytes = count * size_of::<T>();
        if bytes > self.capacity() {
            self.0 = None;
            let map = MmapMut::map_anon(bytes).map_err(|error| {
                Error::failed(format!(
                    "cannot get {} of memory: {error}",
                    marla_common::text::size(bytes as u64)
                ))
                .hint("lower --buffer-size or --cores")
            })?;
            // Without huge pages it is only slower.
            let _ = map.advise(Advice::HugePage);
            self.0 = Some(map);
        }
        Ok(self.0.as_mut().map_or(&mut [], |map| bytemuck::cast_slice_mut(&mut map[..bytes])))
    }

    /// The first `count` values of the last `room`.
    pub fn values<T: Pod>(&self, count: usize) -> &[T] {
        self.0.as_ref().map_or(&[], |map| bytemuck::cast_slice(&map[..count * size_of::<T>()]))
    }
}
