//! From a job's inputs to its chunks, through the stages that unpack and index those that need it.

use std::path::Path;
use std::sync::Arc;

use marla_common::piece::digest;
use marla_common::stage::{INDEX, Stage, UNPACK};
use marla_common::{Result, checksum, lock};
use marla_splitter::{Cutter, Indexing, Sources, contents, segments};
use marla_storage::input::ReadAt;
use marla_storage::job_dir;
use marla_storage::piece::Pieces;

use super::detail::Detail;
use super::round::Round;
use super::source::Source;
use super::stages::{Position, Stages};

pub enum Cutting<'a> {
    /// This stage must run first.
    Waits(Stage),
    Done(Position<'a>),
}

impl Stages {
    pub fn needs_unpacking(&self) -> bool {
        self.surveys.iter().any(|survey| survey.needs_unpacking())
    }

    pub fn needs_index(&self) -> bool {
        self.surveys.iter().any(|survey| survey.needs_index(&self.pipeline.reading))
    }

    /// The master's way to the inputs.
    pub fn with_sources<T>(&self, unpacked: Option<&Arc<Pieces>>, read: impl FnOnce(&Sources<'_>) -> T) -> T {
        let inputs = &self.spec.inputs[..];
        let open = |input: usize| inputs[input].open(None).map(|data| Arc::new(data) as Arc<dyn ReadAt>);
        read(&Sources { inputs, open: &open, unpacked })
    }

    /// Takes the pieces of these stages from `finished`.
    pub fn cut<'a>(
        &self,
        scratch: &Path,
        finished: &mut dyn Iterator<Item = &'a Arc<Pieces>>,
    ) -> Result<Cutting<'a>> {
        let (inputs, reading) = (&self.spec.inputs, &self.pipeline.reading);
        let (mut units, mut unpacked, mut indexed) = (Vec::new(), None, None);
        // Version 1 unpacked each file in one unit, and mapped no two in one.
        let is_version_1 = || job_dir::version_1_marker(scratch).exists();
        if self.needs_unpacking() {
            units = segments(inputs, &self.surveys, (!is_version_1()).then_some(reading.chunk_size));
            unpacked = finished.next();
            if unpacked.is_none() {
                let bytes = units.iter().map(|segment| segment.range.end - segment.range.start).sum();
                let stage = Stage::new(UNPACK, units.len() as u64, bytes);
                return Ok(Cutting::Waits(self.detailed(stage, Detail::Unpack(units))));
            }
        }
        let contents = || contents(inputs, &self.surveys, unpacked.map(|pieces| (&units[..], pieces)));
        let mut inputs_hash = unpacked.map_or(0, |pieces| digest(pieces.all()));
        if self.needs_index() {
            let Some(pieces) = finished.next() else {
                let files = Indexing::all(&contents()?, reading);
                let stage =
                    Stage::new(INDEX, files.len() as u64, files.iter().map(|file| file.content.size).sum());
                let stage = Stage { reads: unpacked.map(|pieces| pieces.stage()), inputs_hash, ..stage };
                return Ok(Cutting::Waits(self.detailed(stage, Detail::Index(files))));
            };
            (indexed, inputs_hash) = (Some(pieces), inputs_hash ^ digest(pieces.all()));
        }
        let known = lock(&self.cutter).clone();
        let cutter = match known {
            Some(cutter) => cutter,
            None => {
                let cutter = self
                    .with_sources(unpacked, |sources| Cutter::new(contents()?, reading, sources, indexed))?;
                lock(&self.cutter).insert(Arc::new(cutter)).clone()
            }
        };
        let mut cutter = Cutter::clone(&cutter);
        if self.pipeline.groups_small_files && inputs.len() > 1 && !is_version_1() {
            cutter = cutter.with_small_files_grouped(reading.chunk_size);
        }
        // On the way to reducers, it is the mappers' units that set headers apart.
        if self.pipeline.reducers > 0 && !self.spec.joining.is_null() {
            inputs_hash = checksum(inputs_hash, self.spec.joining.to_string().as_bytes());
        }
        Ok(Cutting::Done(Position {
            round: Round::first_of(0, inputs_hash),
            source: Source::Inputs(cutter),
            reads: unpacked,
        }))
    }
}
