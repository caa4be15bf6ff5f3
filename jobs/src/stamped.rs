//! A first stage for jobs that read trees of chunks, such as Zarr stores: workers stamp every chunk's file.
//!
//! The stamps are taken before anything is read. The master compares them before the commit and on resume, so a chunk
//! that has changed, appeared or vanished in between is noticed, whichever stage read it. Planning touches no chunk.

use std::path::Path;
use std::sync::Arc;

use marla_arrays::{Array, ChunkFiles};
use marla_common::item_files::ItemFile;
use marla_common::stage::{Foreseen, Growth, Stage};
use marla_common::text::OsText;
use marla_common::unit_result::UnitResult;
use marla_common::{Result, Unit};
use marla_dependencies::{ItemStamper, Roots};
use marla_job_traits::{
    Execute, Items, Plan, PlanContext, Prepared, Produced, StageContext, Step, UnitContext,
};
use marla_storage::piece::Pieces;
use serde::{Deserialize, Serialize};

const FILES_IN_UNIT: u64 = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trees(Vec<Tree>);

#[derive(Clone, Serialize, Deserialize)]
struct Tree {
    /// Every unit stamps this too. The master looks again only at units that have found some file.
    description: OsText,
    files: ChunkFiles,
    /// The unit after its last.
    end: Unit,
}

impl Trees {
    /// Those of the arrays that are trees, each once.
    pub fn of<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Self {
        let (mut trees, mut seen) = (Self::default(), std::collections::HashSet::new());
        for array in arrays.into_iter().filter(|array| seen.insert(&array.file.path)) {
            let Some(files) = array.chunk_files.clone() else { continue };
            let end = trees.count() + files.count().div_ceil(FILES_IN_UNIT).max(1);
            trees.0.push(Tree { description: array.file.path.clone(), files, end });
        }
        trees
    }

    /// Tells the master about them.
    pub fn added_to(self, mut prepared: Prepared) -> Prepared {
        if !self.0.is_empty() {
            prepared.spec.input_folders.extend(self.0.iter().map(|tree| tree.files.root.clone()));
            prepared.items = Some(Arc::new(self));
        }
        prepared
    }

    /// The unit's tree, and the number of its first file there.
    fn locate(&self, unit: Unit) -> (&Tree, u64) {
        let place = self.0.partition_point(|tree| tree.end <= unit);
        let first = place.checked_sub(1).map_or(0, |before| self.0[before].end);
        (&self.0[place], (unit - first) * FILES_IN_UNIT)
    }
}

impl Items for Trees {
    fn count(&self) -> u64 {
        self.0.last().map_or(0, |tree| tree.end)
    }

    fn files(&self, unit: Unit) -> Vec<ItemFile> {
        let (Tree { description, files, .. }, first) = self.locate(unit);
        let chunks =
            (first..files.count().min(first + FILES_IN_UNIT)).map(|number| OsText::new(files.path(number)));
        chunks
            .chain([description.clone()])
            .map(|path| ItemFile { path, may_be_folder: false, is_needed: false })
            .collect()
    }
}

struct Stamping(Trees, ItemStamper);

impl Execute for Stamping {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let files = self.1.stamp(&self.0.files(unit.unit));
        Ok(Produced { files, ..Produced::new(UnitResult::in_place(0), 0) })
    }
}

/// A stage of a job that may start with stamping.
#[derive(Serialize, Deserialize)]
pub enum WithStamps<Own> {
    Stamp(Trees),
    Own(Own),
}

impl<Own> WithStamps<Own> {
    /// For `JobKind::executor`. `own` is called for the job's own stages.
    pub fn executor(
        self,
        context: StageContext,
        own: impl FnOnce(Own, StageContext) -> Result<Box<dyn Execute>>,
    ) -> Result<Box<dyn Execute>> {
        match self {
            Self::Stamp(trees) => Ok(Box::new(Stamping(trees, ItemStamper::new(Roots::default())))),
            Self::Own(stage) => own(stage, context),
        }
    }

    fn own(&self) -> Option<&Own> {
        if let Self::Own(stage) = self { Some(stage) } else { None }
    }
}

const STAMP: &str = "stamp";

/// Without trees it adds nothing. The plan within sees only its own stages as finished, so it must not look one up by
/// its index.
pub struct Stamped<P> {
    pub trees: Trees,
    pub plan: P,
}

impl<P: Plan> Plan for Stamped<P> {
    type Stage = WithStamps<P::Stage>;
    type End = P::End;

    fn next(&self, context: &PlanContext) -> Result<Step<Self::Stage, P::End>> {
        let Some(finished) = context.finished.get(usize::from(self.trees.count() > 0)..) else {
            return Ok(Step::Run(
                Stage::new(STAMP, self.trees.count(), 0),
                WithStamps::Stamp(self.trees.clone()),
            ));
        };
        Ok(match self.plan.next(&PlanContext { finished: finished.to_vec(), ..context.clone() })? {
            Step::Run(stage, own) => Step::Run(stage, WithStamps::Own(own)),
            Step::Release(stage) => Step::Release(stage),
            Step::Done(end) => Step::Done(end),
        })
    }

    fn outline(&self, context: &PlanContext) -> Vec<Foreseen> {
        let stamps = (self.trees.count() > 0).then(|| Foreseen::moving(STAMP));
        stamps.into_iter().chain(self.plan.outline(context)).collect()
    }

    fn is_sound(&self, context: &PlanContext, stage: &Self::Stage, unit: Unit, journalled: &Pieces) -> bool {
        stage.own().is_none_or(|stage| self.plan.is_sound(context, stage, unit, journalled))
    }

    fn is_in_output(&self, output: &Path, unit: Unit, result: UnitResult) -> bool {
        self.plan.is_in_output(output, unit, result)
    }

    fn describe(&self, stage: &Self::Stage, unit: Unit) -> String {
        match stage.own() {
            Some(stage) => self.plan.describe(stage, unit),
            None => format!("the stamps of some chunks of {}", self.trees.locate(unit).0.files.root),
        }
    }

    fn sources(&self, stage: &Self::Stage, unit: Unit) -> Vec<(usize, u64)> {
        stage.own().map(|own| self.plan.sources(own, unit)).unwrap_or_default()
    }

    fn pin(&self, stage: &Self::Stage, unit: Unit) -> Option<String> {
        self.plan.pin(stage.own()?, unit)
    }

    fn growth(&self, stage: &Self::Stage) -> Option<Growth> {
        self.plan.growth(stage.own()?)
    }
}
