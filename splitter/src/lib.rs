//! Finds a job's inputs, cuts them into units, and reads the records of a unit.
//!
//! Where an input is cut depends on the inputs alone, never on the workers.
//! Internal to marla: any release may change it.

mod binary;
mod boundary;
mod chunk;
mod compression;
mod content;
mod cutter;
mod find;
mod format;
mod glob;
mod index;
mod literal;
mod not_data;
pub mod npy;
mod paired;
mod scanner;
mod slice;
mod survey;
mod text_end;
mod unpack;

pub use binary::{Binary, unpacked_start};
pub use boundary::LONGEST_RECORD;
pub use chunk::{Chunk, Heading, Origin, describe_range};
pub use content::{Content, Sources};
pub use cutter::Cutter;
pub use find::{Found, Selection, find_inputs};
pub use format::Format;
pub use glob::expand_glob;
pub use index::Indexing;
pub use slice::Slice;
pub use survey::{Reading, Survey, default_chunk_size};
pub use unpack::{Segment, contents, segments};
