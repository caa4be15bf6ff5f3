//! Finding words, 64 bytes at a time and without a branch for each byte. A word is a run of bytes between ASCII whitespace.

/// Whether the byte is white space for C's `isspace`. Unlike Rust's `is_ascii_whitespace`, that includes the vertical
/// tab.
#[inline]
fn is_space(byte: u8) -> bool {
    byte == b' ' || byte.wrapping_sub(b'\t') < 5
}

/// A mask with one bit set for each byte of the block that is white space. It is written so that the compiler turns it
/// into vector instructions; the multiplication gathers eight flags into one byte.
#[inline]
fn spaces(block: &[u8; 64]) -> u64 {
    let flags = block.map(|byte| u8::from(is_space(byte)));
    let gathered = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let eights = flags.as_chunks::<8>().0.iter().enumerate();
    eights.fold(0, |bits, (place, eight)| bits | gathered(eight) << (8 * place))
}

#[inline]
pub fn for_each_word<'a>(text: &'a [u8], mut visit: impl FnMut(&'a [u8])) {
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last = [b' '; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut start, mut after_space) = (0, 1);
    for (base, block) in (0..).step_by(64).zip(blocks.iter().chain([&last])) {
        let spaces = spaces(block);
        let after_spaces = spaces << 1 | after_space;
        let (mut starts, mut ends) = (!spaces & after_spaces, spaces & !after_spaces);
        let take =
            |bits: &mut u64| base + std::mem::replace(bits, *bits & (*bits - 1)).trailing_zeros() as usize;
        // A word that began in an earlier block has only its end here.
        let mut is_open = after_space == 0;
        while ends != 0 {
            if !std::mem::take(&mut is_open) {
                start = take(&mut starts);
            }
            visit(&text[start..take(&mut ends)]);
        }
        if starts != 0 {
            start = take(&mut starts);
        }
        after_space = spaces >> 63;
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_words_are_those_of_a_plain_split() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for (length, spacing) in (0..300).flat_map(|length| [1, 2, 5, 100].map(|spacing| (length, spacing))) {
            let byte = |_| {
                if random.random_range(0..spacing) == 0 {
                    b" \t\n\x0b\x0c\r"[random.random_range(0..6)]
                } else {
                    b"a\0\x08\x0e\xff"[random.random_range(0..5)]
                }
            };
            let (text, mut found): (Vec<u8>, _) = ((0..length).map(byte).collect(), Vec::new());
            for_each_word(&text, |word| found.push(word));
            let plain = text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)).filter(|word| !word.is_empty());
            assert!(found.into_iter().eq(plain));
        }
    }
}
