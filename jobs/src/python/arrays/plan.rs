//! `map_array` on the master.

use std::path::Path;
use std::sync::{Arc, Mutex};

use marla_common::stage::{ASSEMBLE, Foreseen, MAP, Stage};
use marla_common::text::OsText;
use marla_common::unit_result::{Extent, UnitResult};
use marla_common::{Error, Result, Unit, checksum, lock};
use marla_job_traits::{Plan, PlanContext, Staged, Step};
use marla_storage::fs::{self, SharedFile};
use marla_storage::piece::Pieces;
use serde::{Deserialize, Serialize};

use super::mapping::Mapping;
use super::result::{IN_PLACE, Reduce, stored_header};
use super::writing::{Source, Writing};
use crate::assemble::layout::LEAST_TASK_BYTES;
use crate::assemble::staged;

#[derive(Serialize, Deserialize)]
pub enum ArrayStage {
    Map(Mapping),
    Write(Writing),
}

pub struct ArrayPlan {
    mapping: Mapping,
    output: OsText,
    /// The name in the staging folder of the output that was last planned.
    staged: Mutex<String>,
}

impl ArrayPlan {
    pub fn new(mapping: Mapping, output: OsText) -> Self {
        Self { mapping, output, staged: Mutex::default() }
    }

    fn write(&self, context: &PlanContext, pieces: &Arc<Pieces>) -> Result<Step<ArrayStage>> {
        let (combining, units) = (&self.mapping.combining, Vec::from_iter(0..pieces.count()));
        let headers =
            Error::collect_damage(pieces.expecting_indexes(&units).map(|unit| stored_header(pieces, unit)))?;
        let results = Vec::from_iter((0..).zip(&headers));
        let output = combining.combined(&results)?;
        let sizes = headers.iter().map(|header| header.data_size()).collect();
        let is_in_place = results.iter().all(|&(unit, header)| combining.is_in_place(unit, header));
        let source = match combining.reduce {
            None if is_in_place && !context.had_repeats => Source::Ends(sizes),
            None => Source::Joined(sizes),
            Some(Reduce::Sum) => Source::Sum(
                output.dtype().ok_or_else(|| Error::failed("the results are not numbers"))?.scalar,
            ),
        };
        let name = if let Source::Ends(_) = source { IN_PLACE.into() } else { staged::name(pieces.digest()) };
        staged::discard_all_but(&context.staging, &[&name, IN_PLACE]);
        lock(&self.staged).clone_from(&name);
        let writing = Writing::new(name, combining.destination(&output)?, source);
        let path = context.staging.join(&writing.name);
        writing.destination.create(&path)?;
        let is_networked = fs::is_networked(&context.staging);
        let stage = Stage {
            least_task: if is_networked { LEAST_TASK_BYTES / writing.bytes_read(pieces) } else { 0 },
            reads: vec![pieces.stage()],
            inputs_hash: checksum(pieces.digest(), writing.name.as_bytes()),
            stripes: if combining.format.is_folder() { None } else { fs::stripes(&path, writing.span_bytes) },
            ..Stage::new(ASSEMBLE, writing.units(), writing.destination.size)
        };
        Ok(Step::Run(stage, ArrayStage::Write(writing)))
    }
}

impl Plan for ArrayPlan {
    type Stage = ArrayStage;
    type End = Staged;

    fn next(&self, context: &PlanContext) -> Result<Step<ArrayStage>> {
        match &context.finished[..] {
            [] => {
                let cut = self.mapping.combining.cut;
                SharedFile::create(&context.staging.join(IN_PLACE))?;
                let stage = Stage::new(MAP, cut.units(), cut.rows.saturating_mul(cut.row_bytes));
                Ok(Step::Run(Stage { is_main: true, ..stage }, ArrayStage::Map(self.mapping.clone())))
            }
            [mapped] => self.write(context, mapped),
            _ => Ok(Step::Done(Staged(lock(&self.staged).clone()))),
        }
    }

    fn outline(&self, _: &PlanContext) -> Vec<Foreseen> {
        vec![Foreseen::computing(MAP), Foreseen::moving(ASSEMBLE)]
    }

    fn is_sound(&self, context: &PlanContext, stage: &ArrayStage, unit: Unit, journalled: &Pieces) -> bool {
        match stage {
            ArrayStage::Map(_) => journalled.has_sound_index(unit),
            ArrayStage::Write(writing) => {
                let file = writing.file_of(&context.staging.join(&writing.name), unit);
                file.is_some_and(|file| {
                    staged::holds(&file.path, false, journalled.all()[unit as usize].result)
                })
            }
        }
    }

    fn is_in_output(&self, output: &Path, _: Unit, result: UnitResult) -> bool {
        let UnitResult::InPlace { extent: Some(Extent { part, .. }), .. } = result else { return false };
        if !self.mapping.combining.format.is_folder() {
            return staged::holds(output, false, result);
        }
        let files = marla_arrays::find(output).ok().and_then(|array| array.chunk_files);
        files.is_some_and(|files| staged::holds(&files.path(part.into()), false, result))
    }

    fn describe(&self, stage: &ArrayStage, unit: Unit) -> String {
        match stage {
            ArrayStage::Map(Mapping { inputs, combining, .. }) => {
                format!("{} of {}", combining.cut.describe(unit), inputs[0])
            }
            ArrayStage::Write(_) => format!("block {unit} of {}", self.output),
        }
    }

    /// Rows mostly lie in their file in order, whatever its format.
    fn sources(&self, stage: &ArrayStage, unit: Unit) -> Vec<(usize, u64)> {
        let ArrayStage::Map(Mapping { inputs, combining, .. }) = stage else { return Vec::new() };
        let mut sizes: Vec<_> = inputs.iter().map(|input| input.file().size()).enumerate().collect();
        sizes.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
        let share = (unit as f64 + 0.5) / combining.cut.units() as f64;
        sizes.into_iter().map(|(place, size)| (place, (share * size as f64) as u64)).collect()
    }
}
