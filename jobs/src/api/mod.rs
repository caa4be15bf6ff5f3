//! The API for jobs written in Rust. What the `marla` package re-exports from here can never be taken back.

mod counters;
mod definition;
mod emitter;
mod job;
mod output;
mod records;
mod setup;
mod step;
mod values;

use std::io::Read;

pub use definition::{Definition, Parameter, ParameterKind, Request};
pub use emitter::Emitter;
pub use job::Job;
pub use output::Output;
pub use setup::Setup;
pub use values::Values;

/// What a job's own functions return. After an [`std::io::Error`] the unit is tried again, on another node if there
/// is one. Any other error means bad input: the job fails at once, and marla adds the file and the position.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A combiner: it gets the step, a key and its values, and emits pairs in their place.
pub type Combine<S> = fn(&S, &[u8], &mut Values<'_>, &mut Emitter<'_>) -> Result;

/// What [`MapReduce::map`] is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// One line, without its LF or CRLF.
    Line,
    /// Many whole lines with their ends, for a job that is faster when it scans them at once. The last line of an
    /// input may have no end.
    Lines,
    /// This many bytes.
    Fixed(usize),
}

/// One step of a job: a map over records, and a reduce over the keys that it emits.
///
/// Each process makes its own value, and all its cores share it. Any call may be repeated, on any node, so what a
/// function emits or writes must follow from its arguments and the [`Setup`] alone.
pub trait MapReduce: Send + Sync + 'static {
    /// Replaces all that one chunk emitted for a key, to make the shuffle smaller. It is called once for each chunk
    /// and key, however little memory there is. Equal pairs are stored once anyway, so counting needs no combiner.
    const COMBINE: Option<Combine<Self>> = None;

    /// How the input is cut.
    fn record(&self) -> Record {
        Record::Line
    }

    /// Turns a record into any number of pairs.
    fn map(&self, record: &[u8], out: &mut Emitter<'_>) -> Result;

    /// The reducer that gets a key, below `reducers`. With `None`, each reducer gets a sampled range of keys, so that
    /// the whole output is in key order for any number of them.
    fn partition(&self, _key: &[u8], _reducers: u32) -> Option<u32> {
        None
    }

    /// Writes the output for one key. A reducer gets its keys in bytewise order.
    fn reduce(&self, key: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result;

    /// Whether to run the step again over the same records, with this output as [`Setup::previous`]. The master asks
    /// after each iteration. An output that leads to another iteration must fit in memory.
    fn again(&self, _output: &mut dyn Read) -> Result<bool> {
        Ok(false)
    }
}
