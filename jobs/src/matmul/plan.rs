//! Products on the master: the stages of each round, and the commit.
//!
//! A round computes, and assembles if it has tiles. With `--verify`, each of those is followed by its check. Last, workers
//! read back what earlier masters' workers wrote in place. A matmul is one round, and an einsum may be several.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use marla_arrays::Array;
use marla_common::stage::{ASSEMBLE, Foreseen, MAP, Role, Stage};
use marla_common::stripes::Stripes;
use marla_common::text::{OsText, grouped};
use marla_common::unit_result::UnitResult;
use marla_common::{Epoch, Error, Result, Unit, checksum, lock};
use marla_job_traits::{Plan, PlanContext, Staged, Step};
use marla_storage::fs;
use marla_storage::piece::Pieces;

use super::buffer::Buffer;
use super::cutting::{self, Product};
use super::stage::{Pass, ProductStage, Work};
use super::staged::{self, ReadBack};
use super::version_1::Bands;
use super::view::{Origin, View, cut_every};

pub struct ProductPlan {
    /// The products of each round. Only the last round may have several, one for each file of the output folder.
    rounds: Vec<Vec<Product>>,
    /// How the first release cut the same job, if it knew it.
    bands: Option<Bands>,
    /// The inputs that are not contiguous, by their places.
    chunked: BTreeMap<usize, Array>,
    output: OsText,
    /// The hashes of the rounds of which this master has made a checked copy.
    copied: Mutex<BTreeSet<u64>>,
}

struct Round<'a> {
    number: usize,
    is_last: bool,
    products: Cow<'a, [Product]>,
    /// Its name in the staging folder.
    file: String,
    /// Of all that it reads.
    inputs_hash: u64,
}

/// The finished stages of a round that have written.
#[derive(Default)]
struct Written<'a> {
    computed: Option<&'a Pieces>,
    assembled: Option<&'a Pieces>,
}

impl ProductPlan {
    pub fn new(
        rounds: Vec<Vec<Product>>,
        bands: Option<Bands>,
        chunked: BTreeMap<usize, Array>,
        output: OsText,
    ) -> Self {
        Self { rounds, bands, chunked, output, copied: Mutex::default() }
    }

    fn round(&self, number: usize, inputs_hash: u64, staging: &Path) -> Round<'_> {
        let (is_last, products) = (number + 1 == self.rounds.len(), &self.rounds[number]);
        match self.bands.as_ref().and_then(|bands| bands.continued(products, staging)) {
            Some(products) => {
                Round { number, is_last, products, file: Bands::FILE.into(), inputs_hash: Bands::INPUTS_HASH }
            }
            None => Round {
                number,
                is_last,
                products: products.into(),
                file: format!("product-{number}"),
                inputs_hash,
            },
        }
    }

    /// The input that holds this element of an operand, and about where.
    fn locate(&self, view: &View, element: u64) -> Option<(usize, u64)> {
        let Origin::Input(input) = view.origin else { return None };
        let Some(array) = self.chunked.get(&input) else {
            return Some((input, view.data_offset + element * view.dtype.size() as u64));
        };
        // Chunks mostly lie in their file in the order of their elements.
        let share = element as f64 / array.shape.iter().product::<u64>().max(1) as f64;
        array.chunk_files.is_none().then(|| (input, (share * array.file.size() as f64) as u64))
    }

    /// The name under which later rounds and the commit find the round's result. A faulty straggler may still hold the
    /// staged file open, and spoil what has been verified. It does not hold a copy, in which every unit is checked.
    fn settled(&self, round: &Round<'_>, written: &Written<'_>, context: &PlanContext) -> Result<String> {
        if !(context.options.verify && context.had_stragglers) {
            return Ok(round.file.clone());
        }
        let (name, hash) = (format!("checked-{}", round.number), written.hash(round));
        if !lock(&self.copied).contains(&hash) {
            copy_checked(
                &round.products,
                written,
                &context.staging.join(&round.file),
                &context.staging.join(&name),
            )?;
            lock(&self.copied).insert(hash);
        }
        Ok(name)
    }
}

impl Round<'_> {
    fn works(&self, context: &PlanContext) -> Vec<Work> {
        let is_writing = |pass| self.products.iter().any(|product| Pass::writing(product) == pass);
        let passes = [Some(Pass::Compute), is_writing(Pass::Assemble).then_some(Pass::Assemble)];
        let with_check = |pass| [Some(Work::Run(pass)), context.options.verify.then_some(Work::Verify(pass))];
        // Journals know a stage by its place, so one that others follow cannot depend on whether the job was resumed. And
        // the last stage must have a result for every span, by which a rerun can tell that the output is unchanged.
        let rechecks =
            context.resumed || !self.is_last || is_writing(Pass::Compute) && is_writing(Pass::Assemble);
        let recheck = rechecks.then_some(Work::Recheck { epoch: context.epoch });
        passes.into_iter().flatten().flat_map(with_check).chain([recheck]).flatten().collect()
    }

    fn stripes(&self, work: Work, staging: &Path) -> Option<Stripes> {
        let [product] = &*self.products else { return None };
        if work != Work::Run(Pass::writing(product)) || product.layout.chunks.is_some() {
            return None;
        }
        fs::stripes(&staged::path(&staging.join(&self.file), product), product.layout.spans.bytes)
    }

    fn stage(&self, work: Work, units: u64, written: &Written<'_>) -> Stage {
        let (name, role, reads) = match work {
            Work::Run(Pass::Compute) => (MAP, Role::Even, vec![]),
            Work::Run(Pass::Assemble) => (ASSEMBLE, Role::Even, vec![written.computed]),
            Work::Verify(_) => ("verify", Role::Check, vec![written.assembled, written.computed]),
            Work::Recheck { .. } => ("recheck", Role::Even, vec![written.computed, written.assembled]),
        };
        let bytes = self.products.iter().map(|product| match work {
            _ if work.is_by_tiles() => product.computed_bytes(),
            Work::Run(_) | Work::Verify(_) if product.tiling.is_none() => 0,
            _ => product.layout.file_size(),
        });
        let inputs_hash = match work {
            Work::Run(Pass::Compute) => self.inputs_hash,
            // The first release journalled its checks under the round's own hash. They missed too much to be kept.
            Work::Verify(Pass::Compute) => checksum(self.inputs_hash, b"verify"),
            Work::Run(_) | Work::Verify(_) => written.hash(self),
            // No other master's look at the file counts, and it must never pass for a check that --verify asks for.
            Work::Recheck { epoch } => checksum(epoch.0.into(), b"recheck"),
        };
        let name = if self.number == 0 { name.into() } else { format!("{name}-{}", self.number + 1) };
        Stage {
            role,
            reads: reads.into_iter().flatten().map(Pieces::stage).collect(),
            inputs_hash,
            is_main: work == Work::Run(Pass::Compute),
            shares_reads: work.shares_reads(&self.products),
            is_recheck: matches!(work, Work::Recheck { .. }),
            ..Stage::new(&name, units, bytes.fold(0, u64::saturating_add))
        }
    }
}

impl Written<'_> {
    /// Changes with what the round has read or computed. What it assembles follows from that.
    fn hash(&self, round: &Round<'_>) -> u64 {
        checksum(round.inputs_hash, &self.computed.map_or(0, Pieces::digest).to_le_bytes())
    }
}

impl Plan for ProductPlan {
    type Stage = ProductStage;
    type End = Staged;

    fn next(&self, context: &PlanContext) -> Result<Step<ProductStage>> {
        let mut finished = context.finished.iter().map(Arc::as_ref);
        let (mut earlier_files, mut inputs_hash) = (Vec::new(), cutting::VERSION);
        for number in 0..self.rounds.len() {
            let (round, mut written) =
                (self.round(number, inputs_hash, &context.staging), Written::default());
            for work in round.works(context) {
                match (finished.next(), work) {
                    (Some(pieces), Work::Run(Pass::Compute)) => written.computed = Some(pieces),
                    (Some(pieces), Work::Run(Pass::Assemble)) => written.assembled = Some(pieces),
                    (Some(_), _) => {}
                    (None, _) => {
                        if work == Work::Run(Pass::Compute) {
                            staged::create(&context.staging.join(&round.file), &round.products)?;
                        }
                        let has_old_bits = self
                            .bands
                            .as_ref()
                            .is_some_and(|it| it.has_old_bits(&round.file, context.began_in_version_1));
                        let units = work.units(&round.products);
                        let stage = round.stage(work, units.total(), &written);
                        let stage = Stage { stripes: round.stripes(work, &context.staging), ..stage };
                        let has_old_bits_before = if has_old_bits { context.epoch } else { Epoch(0) };
                        let (products, file) = (round.products.into_owned(), round.file);
                        let detail = ProductStage {
                            work,
                            products,
                            units,
                            chunked: self.chunked.clone(),
                            earlier_files,
                            file,
                            has_old_bits_before,
                        };
                        return Ok(Step::Run(stage, detail));
                    }
                }
            }
            earlier_files.push(self.settled(&round, &written, context)?);
            inputs_hash =
                checksum(written.hash(&round), &written.assembled.map_or(0, Pieces::digest).to_le_bytes());
        }
        Ok(Step::Done(Staged(earlier_files.pop().unwrap_or_default())))
    }

    fn outline(&self, context: &PlanContext) -> Vec<Foreseen> {
        let rounds = (0..self.rounds.len()).map(|number| self.round(number, 0, &context.staging));
        let foresee = |round: &Round<'_>, work: Work| {
            let stage = round.stage(work, work.units(&round.products).total(), &Written::default());
            Foreseen { name: stage.name, units: Some(stage.units), computes: stage.is_main }
        };
        rounds
            .flat_map(|round| round.works(context).into_iter().map(move |work| foresee(&round, work)))
            .collect()
    }

    /// Bytes in place are not read here, by the master alone, but by the workers in the round's last stage.
    fn is_sound(&self, _: &PlanContext, _: &ProductStage, unit: Unit, journalled: &Pieces) -> bool {
        !matches!(journalled.all()[unit as usize].result, UnitResult::Piece(_))
            || journalled.has_sound_index(unit)
    }

    fn is_in_output(&self, output: &Path, unit: Unit, result: UnitResult) -> bool {
        let holds = |products: &[Product]| {
            let spans = Work::Recheck { epoch: Epoch(0) }.units(products);
            let read = |(place, own)| {
                ReadBack::open(output, &products[place], own)?.all(&mut Buffer::default(), |_, _| Ok(()))
            };
            unit < spans.total() && read(spans.locate(unit)) == Ok(result.checksum())
        };
        let products = &self.rounds[self.rounds.len() - 1];
        holds(products) || self.bands.as_ref().is_some_and(|bands| holds(&bands.cut(products)))
    }

    fn describe(&self, stage: &ProductStage, unit: Unit) -> String {
        let (place, own) = stage.units.locate(unit);
        let (product, round) = (&stage.products[place], stage.earlier_files.len() + 1);
        let file = match round == self.rounds.len() {
            true => OsText::new(staged::path(&self.output, product)).to_string(),
            false => format!("product {round} on the way to {}", self.output),
        };
        let range =
            |range: std::ops::Range<u64>| format!("{} to {}", grouped(range.start), grouped(range.end));
        match product.tiling.as_ref().filter(|_| stage.work.is_by_tiles()).map(|tiling| tiling.unit(own)) {
            Some((tile, terms)) => {
                format!(
                    "rows {}, columns {} and terms {} of {file}",
                    range(tile.rows),
                    range(tile.columns),
                    range(terms)
                )
            }
            None => format!("bytes {} of {file}", range(product.layout.bytes(own))),
        }
    }

    /// The operands that vary along the stack, the largest first; or else the left side.
    fn sources(&self, stage: &ProductStage, unit: Unit) -> Vec<(usize, u64)> {
        if !stage.work.is_by_tiles() {
            return Vec::new();
        }
        let (place, own) = stage.units.locate(unit);
        let Product { formula, layout, tiling, .. } = &stage.products[place];
        let part = match tiling.as_ref().map(|tiling| tiling.unit(own)) {
            Some((tile, terms)) => Some((tile.rows, terms.start)),
            None => layout.slabs(own, u64::MAX).next().map(|slab| (slab.rows, 0)),
        };
        let Some((rows, term)) = part else { return Vec::new() };
        let (row, mut operands) = (rows.start.midpoint(rows.end), formula.operands());
        if operands.iter().any(|view| view.stack.step() != 0) {
            operands.retain(|view| view.stack.step() != 0);
        } else {
            operands.truncate(1);
        }
        operands.retain(|view| view.rows.size() * view.columns.size() > 0);
        operands
            .sort_by_key(|view| Reverse(view.rows.size() * view.columns.size() * view.dtype.size() as u64));
        let middle = |view: &View| {
            let within = match std::ptr::eq(view, formula.sides().0) {
                true => view.rows.offset(row % formula.rows()) + view.columns.offset(term),
                false => view.rows.offset(view.rows.size() / 2),
            };
            self.locate(view, view.stack.offset(row / formula.rows()) + within)
        };
        operands.into_iter().filter_map(middle).collect()
    }
}

fn copy_checked(products: &[Product], written: &Written<'_>, from: &Path, to: &Path) -> Result<()> {
    // An earlier master's copy may still be open, too.
    fs::discard(to);
    staged::create(to, products)?;
    let mut buffer = Buffer::default();
    for (pass, results) in [(Pass::Compute, written.computed), (Pass::Assemble, written.assembled)] {
        let Some(results) = results else { continue };
        let (units, mut damaged) = (Work::Run(pass).units(products), Vec::new());
        for (place, product) in
            products.iter().enumerate().filter(|(_, product)| Pass::writing(product) == pass)
        {
            // All units share one file, unless each is a chunk.
            let (spans, is_chunked) = (0..product.layout.spans.units, product.layout.chunks.is_some());
            for in_file in cut_every(spans.clone(), if is_chunked { 1 } else { spans.end }) {
                let Some(segment) = staged::segment(to, product, in_file.start) else { continue };
                let copy = segment.create()?;
                for own in in_file {
                    let found = ReadBack::open(from, product, own)?
                        .all(&mut buffer, |at, bytes| copy.write_at(bytes, at - segment.bytes.start))?;
                    let unit = units.unit(place, own);
                    damaged.extend((found != results.all()[unit as usize].checksum()).then_some(unit));
                }
                if fs::is_networked(to) {
                    copy.flush()?;
                }
            }
        }
        if !damaged.is_empty() {
            return Err(Error::damaged(results.stage(), damaged));
        }
    }
    Ok(())
}
