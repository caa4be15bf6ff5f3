//! From a job's inputs to its chunks, through the stages that unpack and index the inputs that need it.

use std::sync::{Arc, OnceLock};

use marla_common::Result;
use marla_common::stage::{Foreseen, SizedBy, Stage};
use marla_common::threads::map_on_threads;
use marla_splitter::{Content, Cutter, Indexing, Reading, Sources, Survey, contents, segments};
use marla_storage::input::{InputFile, ReadAt};
use marla_storage::piece::Pieces;
use marla_storage::spec::JobSpec;

use super::description::Pipeline;
use super::detail::Detail;
use super::round::Round;
use super::source::{Position, Source};

/// A survey opens a file and reads its ends, which is mostly waiting for the file server.
const SURVEYS_AT_ONCE: usize = 8;
const SURVEYS_PER_THREAD: usize = 4;

pub enum Chunks<'a> {
    /// The chunks are not known until this stage has run.
    KnownAfter(Stage, Detail),
    Known(Position<'a>),
}

const UNPACK: &str = "unpack";
const INDEX: &str = "index";

pub struct Cutting {
    pub surveys: Arc<[Survey]>,
    needs_unpacking: bool,
    needs_index: bool,
    cutter: OnceLock<Arc<Cutter>>,
}

fn new_cutter(
    (inputs, reading): (&[InputFile], &Reading),
    contents: Vec<Content>,
    [unpacked, indexed]: [Option<&Arc<Pieces>>; 2],
) -> Result<Arc<Cutter>> {
    let open = |input: usize| inputs[input].open(None).map(|data| Arc::new(data) as Arc<dyn ReadAt>);
    Cutter::new(contents, reading, &Sources { inputs, open: &open, unpacked }, indexed).map(Arc::new)
}

impl Cutting {
    /// Cuts at once if no stage must come first, so that whatever is wrong with the inputs is refused before the start.
    pub fn new(Pipeline { reading, side_files, .. }: &Pipeline, spec: &JobSpec) -> Result<Self> {
        let inputs = &spec.inputs[..spec.inputs.len() - side_files];
        let threads = inputs.len().div_ceil(SURVEYS_PER_THREAD).clamp(1, SURVEYS_AT_ONCE);
        let survey = |place: &usize| match reading.arrays.get(place) {
            Some(array) => Survey::of_array(array, reading),
            None => Survey::of(&inputs[*place], reading),
        };
        let surveys: Arc<[_]> = map_on_threads(&Vec::from_iter(0..inputs.len()), threads, survey)
            .into_iter()
            .collect::<Result<_>>()?;
        Cutter::check(inputs, &surveys, reading)?;
        let needs_unpacking = surveys.iter().any(Survey::needs_unpacking);
        let needs_index = surveys.iter().any(|survey| survey.needs_index(reading));
        let cutter = match needs_unpacking || needs_index {
            true => OnceLock::new(),
            false => new_cutter((inputs, reading), contents(inputs, &surveys, None)?, [None; 2])?.into(),
        };
        Ok(Self { surveys, needs_unpacking, needs_index, cutter })
    }

    /// The stages that must run before the inputs can be cut.
    pub fn outline(&self) -> impl Iterator<Item = Foreseen> {
        let stages = [(self.needs_unpacking, UNPACK), (self.needs_index, INDEX)];
        stages.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, name)| Foreseen::moving(name))
    }

    /// `None` until the inputs are cut.
    pub fn cutter(&self) -> Option<Arc<Cutter>> {
        self.cutter.get().cloned()
    }

    /// Takes the results of the unpack and index stages from `finished`. Version 1 unpacked each file in one unit and
    /// never mapped two files in one, and a job that it began goes on in those units.
    pub fn cut<'a>(
        &self,
        pipeline: &Pipeline,
        spec: &JobSpec,
        began_in_version_1: bool,
        finished: &mut dyn Iterator<Item = &'a Arc<Pieces>>,
    ) -> Result<Chunks<'a>> {
        let (inputs, reading) = (&spec.inputs[..], &pipeline.reading);
        let (mut units, mut unpacked, mut indexed) = (Vec::new(), None, None);
        let stage = |name, units: usize, bytes| Stage {
            sized_by: SizedBy::Files,
            ..Stage::new(name, units as u64, bytes)
        };
        if self.needs_unpacking {
            units = segments(inputs, &self.surveys, (!began_in_version_1).then_some(reading.chunk_size));
            unpacked = finished.next();
            if unpacked.is_none() {
                let bytes = units.iter().map(|segment| segment.range.end - segment.range.start).sum();
                return Ok(Chunks::KnownAfter(stage(UNPACK, units.len(), bytes), Detail::Unpack(units)));
            }
        }
        let contents = || contents(inputs, &self.surveys, unpacked.map(|pieces| (&units[..], pieces)));
        let mut inputs_hash = unpacked.map_or(0, |pieces| pieces.digest());
        if self.needs_index {
            let Some(pieces) = finished.next() else {
                let files = Indexing::all(&contents()?, reading);
                let stage = stage(INDEX, files.len(), files.iter().map(|file| file.content.size).sum());
                let reads = Vec::from_iter(unpacked.map(|pieces| pieces.stage()));
                return Ok(Chunks::KnownAfter(Stage { reads, inputs_hash, ..stage }, Detail::Index(files)));
            };
            (indexed, inputs_hash) = (Some(pieces), inputs_hash ^ pieces.digest());
        }
        let cutter = match self.cutter.get() {
            Some(cutter) => cutter,
            None => {
                let cutter = new_cutter((inputs, reading), contents()?, [unpacked, indexed])?;
                self.cutter.get_or_init(|| cutter)
            }
        };
        let mut cutter = Cutter::clone(cutter);
        if pipeline.groups_small_files && inputs.len() > 1 && !began_in_version_1 {
            cutter = cutter.with_small_files_grouped(reading.chunk_size);
        }
        // With reducers, the mappers' units set the headers apart, so their results depend on the options for joining.
        if pipeline.reducers > 0 {
            inputs_hash = spec.hash_with_joining(inputs_hash).unwrap_or(inputs_hash);
        }
        Ok(Chunks::Known(Position {
            round: Round::first_of(0, inputs_hash),
            source: Source::Inputs(cutter),
            reads: unpacked,
        }))
    }
}
