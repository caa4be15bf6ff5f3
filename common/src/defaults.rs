//! How jobs cut an input of a given size, unless told otherwise. The simulator follows the same rules, and journals
//! count in the units that they give.

fn chunk_size(total: u64, chunks: u64) -> u64 {
    (total / chunks).next_power_of_two().clamp(64 << 10, 64 << 20)
}

/// For users' programs: dozens of chunks for a few megabytes, a few hundred for gigabytes.
pub fn stream_chunk_size(total: u64) -> u64 {
    chunk_size(total, if total < 1 << 30 { 64 } else { 256 })
}

/// Larger, since each chunk sends all its distinct keys through the shuffle.
pub fn rust_chunk_size(total: u64) -> u64 {
    chunk_size(total, 32)
}

/// One for each 4 MiB up to 16 of them, then one for each 64 MiB.
pub fn reducers(total: u64) -> u32 {
    (total >> 22).min(16).max(total >> 26).clamp(1, 512) as u32
}
