//! A setting's job and its input, given or generated, and the units that the job will cut it into.

use std::path::{Path, PathBuf};

use marla_common::text::{grouped, parse_size};
use marla_common::{Error, IoContext, Result, defaults};

use super::keys::{self, Keys};
use super::matrices::Matrices;

const NPY_HEADER_BYTES: u64 = 128;
const RECORD_BYTES: u64 = 100;
/// The scheduler keeps some fifty bytes for each.
const MOST_SIMULATED_UNITS: u64 = 20_000_000;

pub const MATRICES: &str = "matrices";
/// The numbers from 1, one on each line.
pub const ITEMS: &str = "items";
const RECORDS: &str = "records";
const GENERATORS: [&str; 7] = [MATRICES, ITEMS, RECORDS, "text", "movies", "edges", "keys"];

#[derive(Hash)]
pub enum Input {
    Given(Vec<PathBuf>),
    Generated { kind: String, size: u64 },
}

#[derive(Hash)]
pub struct Workload {
    pub job: String,
    pub input: Input,
    /// What generated matrices are like.
    pub matrices: Matrices,
    /// The program of `each`, and its arguments.
    pub command: Vec<String>,
    chunk_size: Option<u64>,
    reducers: Option<u64>,
}

/// What the simulator needs to know of a workload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub units: u64,
    /// Work, as reports count it: output for matmul, none for `each`, and input for other jobs.
    pub bytes: u64,
    pub unit_bytes: u64,
    /// Bytes read and written in the map stage for each byte of work, besides the input that can be placed.
    pub other_traffic: f64,
    pub reducers: u64,
}

fn usual_generator(job: &str) -> &'static str {
    match job {
        "matmul" => MATRICES,
        "each" => ITEMS,
        "tera-sort" => RECORDS,
        "histogram-ratings" | "histogram-movies" | "classification" | "k-means" => "movies",
        "adjacency-list" => "edges",
        "self-join" => "keys",
        _ => "text",
    }
}

/// Whether the generator's size is a count, and not bytes.
pub fn is_counted(kind: &str) -> bool {
    [MATRICES, ITEMS, RECORDS].contains(&kind)
}

fn size(value: &toml::Value) -> Result<u64, String> {
    let size = parse_size(&keys::text(value)?)?;
    Some(size).filter(|size| (1..1 << 50).contains(size)).ok_or("it must be from 1 to 1 PB".into())
}

fn size_on_disk(path: &Path) -> Result<u64> {
    let metadata = path.metadata().doing("read", path)?;
    if !metadata.is_dir() {
        return Ok(metadata.len());
    }
    let entries = path.read_dir().doing("read", path)?;
    entries.map(|entry| size_on_disk(&entry.doing("read", path)?.path())).sum()
}

impl Workload {
    pub(super) fn take(keys: &mut Keys, folder: &Path) -> Result<Self> {
        let job = keys.take("job", keys::text)?.unwrap_or("matmul".into());
        let kind = keys.take("generate", keys::text)?.unwrap_or(usual_generator(&job).into());
        if !GENERATORS.contains(&kind.as_str()) {
            return Err(keys.mistake("generate", &format!("the generators are {}", GENERATORS.join(", "))));
        }
        let size = match is_counted(&kind) {
            true => keys.take("size", keys::count(1..=1 << 40))?,
            false => keys.take("size", size)?,
        };
        let input = match (keys.take("inputs", keys::texts)?.filter(|paths| !paths.is_empty()), size) {
            (Some(paths), None) => Input::Given(paths.iter().map(|path| folder.join(path)).collect()),
            (None, Some(size)) => Input::Generated { kind, size },
            (Some(_), Some(_)) => return Err(keys.mistake("size", "give either a size or inputs, not both")),
            (None, None) => {
                let error = Error::invalid(format!("{job} has no input"))
                    .hint("under [set] or [grid], give a size to generate, or inputs = [\"FILE\"]");
                return Err(keys.blame("job", error));
            }
        };
        let count = match &input {
            Input::Generated { kind, size } if kind == MATRICES => Some(*size),
            _ => None,
        };
        let matrices = Matrices::take(keys, count)?;
        let command = keys.take("command", keys::texts)?.unwrap_or_default();
        let chunk_size = keys.peek("chunk-size", self::size)?;
        Ok(Self {
            job,
            input,
            matrices,
            command,
            chunk_size,
            reducers: keys.peek("reducers", keys::count(0..=1 << 20))?,
        })
    }

    pub fn input_count(&self) -> usize {
        match &self.input {
            Input::Given(paths) => paths.len(),
            Input::Generated { .. } => 1 + usize::from(self.job == "matmul"),
        }
    }

    pub fn size_unit(&self) -> &str {
        match &self.input {
            Input::Generated { kind, .. } if is_counted(kind) => kind,
            _ => "bytes",
        }
    }

    /// Empty if they are generated.
    pub fn given_inputs(&self) -> &[PathBuf] {
        if let Input::Given(paths) = &self.input { paths } else { &[] }
    }

    /// An input that changes in size makes a new setting.
    pub(super) fn given_sizes(&self) -> Result<Vec<u64>> {
        self.given_inputs().iter().map(|path| size_on_disk(path)).collect()
    }

    /// Follows the jobs' own rules, which the end-to-end tests compare it with.
    pub(super) fn shape(&self, matmul_unit_bytes: impl Fn(u64) -> u64) -> Result<Shape> {
        let (is_matmul, given) = (self.job == "matmul", self.given_sizes()?);
        let bytes = match &self.input {
            Input::Given(paths) if self.job == "each" => {
                let list = std::fs::read(&paths[0]).doing("read", &paths[0])?;
                list.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).count() as u64
            }
            Input::Given(_) if is_matmul => given.into_iter().max().unwrap_or(0),
            Input::Given(_) => given.into_iter().sum(),
            Input::Generated { kind, size } if kind == MATRICES => {
                NPY_HEADER_BYTES + size * self.matrices.bytes()
            }
            Input::Generated { kind, size } if kind == RECORDS => size * RECORD_BYTES,
            Input::Generated { size, .. } => *size,
        };
        let in_units_of =
            |unit_bytes| Shape { units: bytes.div_ceil(unit_bytes), bytes, unit_bytes, ..Shape::default() };
        let in_chunks = |usual: u64| in_units_of(self.chunk_size.unwrap_or(usual));
        let shape = match self.job.as_str() {
            "each" => Shape { units: bytes, ..Shape::default() },
            "matmul" => Shape { other_traffic: 2.0, ..in_units_of(matmul_unit_bytes(bytes)) },
            "stream" => Shape {
                reducers: self.reducers.unwrap_or(1),
                ..in_chunks(defaults::stream_chunk_size(bytes))
            },
            _ => Shape {
                reducers: self.reducers.unwrap_or(defaults::reducers(bytes).into()),
                ..in_chunks(defaults::rust_chunk_size(bytes))
            },
        };
        if (1..=MOST_SIMULATED_UNITS).contains(&shape.units) {
            return Ok(shape);
        }
        let [units, most] = [shape.units, MOST_SIMULATED_UNITS].map(grouped);
        Err(Error::invalid(format!("this input makes {units} units; a simulation takes from 1 to {most}"))
            .hint("change its size, or chunk-size"))
    }
}
