//! A stage's pieces as one stream, for the master to read.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use marla_common::Unit;
use marla_splitter::Slice;
use marla_storage::piece::Pieces;

use super::layout::output_order;
use super::staged::STEP;

/// The reducers' pieces as the one stream that assembly would make of them. It reads nothing until asked.
pub struct Joined {
    pieces: Arc<Pieces>,
    following: std::vec::IntoIter<Unit>,
    current: Option<BufReader<Slice>>,
}

impl Joined {
    pub fn new(pieces: &Arc<Pieces>, partitions: &[u32]) -> Self {
        Self {
            pieces: pieces.clone(),
            following: output_order(pieces, Some(partitions)).into_iter(),
            current: None,
        }
    }
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.as_mut().map_or(Ok(0), |piece| piece.read(buffer))?;
            let is_over = length == 0 && !buffer.is_empty();
            let Some(unit) = is_over.then(|| self.following.next()).flatten() else { return Ok(length) };
            let piece = Slice::whole(Arc::new(self.pieces.partition(unit, 0)?));
            self.current = Some(BufReader::with_capacity(STEP as usize, piece));
        }
    }
}
