//! The extra run, on a header and no records, that shows what a mapper prints whatever it reads.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use marla_common::{Error, ErrorKind, Result, Unit, lock};
use marla_splitter::LONGEST_RECORD;

use super::words::{has_number, is_marked, words};
use crate::programs::Consume;

/// A program that fails now and then must not be taken for one that needs records.
const TRIES: usize = 3;

#[derive(Default)]
pub struct Probe {
    /// Nothing, if the program fails without records.
    pub printed: Vec<u8>,
    /// Whether that is a header even if no run prints more: it is marked as one, or names the input's columns.
    pub is_no_count: bool,
}

impl Probe {
    fn of(header: &[u8], printed: Vec<u8>) -> Self {
        let has_letters = |text: &[u8]| text.iter().any(u8::is_ascii_alphabetic);
        // Mere numbers for no input at all are a result, such as a count that ends each run's output.
        if header.is_empty() && !has_letters(&printed) && !is_marked(&printed) {
            return Self::default();
        }
        let first = printed.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        let names: HashSet<_> = words(header).collect();
        let is_copied = has_letters(first) && words(first).all(|word| names.contains(word));
        let names_a_column = words(first).any(|word| has_letters(word) && names.contains(word));
        let is_no_count = is_copied || (is_marked(first) || names_a_column) && !has_number(first);
        Self { printed, is_no_count }
    }

    /// `None` if the program fails.
    fn run(header: &[u8], mut mapper: impl FnMut(Consume<'_>) -> Result<()>) -> Result<Option<Self>> {
        for _ in 0..TRIES {
            let mut printed = Vec::new();
            let ended = mapper(&mut |bytes| {
                printed.extend_from_slice(bytes);
                if printed.len() as u64 > LONGEST_RECORD {
                    Err(Error::failed("too much for a header"))
                } else {
                    Ok(())
                }
            });
            match ended {
                Ok(()) => return Ok(Some(Self::of(header, printed))),
                Err(error) if error.kind == ErrorKind::Failed => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&[u8::from(self.is_no_count)], &self.printed[..]].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.split_first().map(|(flag, printed)| Self { printed: printed.to_vec(), is_no_count: *flag == 1 })
    }
}

type Slot = Arc<Mutex<Option<Arc<Probe>>>>;

/// A worker's probes, by the first chunk that has their header.
#[derive(Default)]
pub struct Probes(Mutex<HashMap<Unit, Slot>>);

impl Probes {
    fn slot(&self, first_chunk: Unit) -> Slot {
        lock(&self.0).entry(first_chunk).or_default().clone()
    }

    /// Runs it, unless another core has.
    pub fn get(
        &self,
        first_chunk: Unit,
        header: &[u8],
        mapper: impl FnMut(Consume<'_>) -> Result<()>,
    ) -> Result<Arc<Probe>> {
        let slot = self.slot(first_chunk);
        let mut known = lock(&slot);
        if known.is_none() {
            *known = Probe::run(header, mapper)?.map(Arc::new);
        }
        Ok(known.clone().unwrap_or_default())
    }

    /// Once the mapper has worked on records here, a probe's failure is known to come from the lack of them.
    pub fn confirm(&self, first_chunk: Unit, probe: &Arc<Probe>) {
        lock(&self.slot(first_chunk)).get_or_insert_with(|| probe.clone());
    }
}
