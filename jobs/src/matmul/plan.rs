//! matmul on the master: multiply, verify if asked, and commit.

use std::path::Path;

use marla_common::stage::{MAP, Role, Stage};
use marla_common::text::{OsText, grouped};
use marla_common::unit_result::UnitResult;
use marla_common::{Error, IoContext, Result, StageIndex, Unit};
use marla_job_traits::Prepared;
use marla_job_traits::{JobKind, Plan, PlanContext, Staged, Step};
use marla_storage::fs::{self, SharedFile};
use marla_storage::piece::Pieces;
use marla_storage::spec::{JobOptions, Output};

use super::execute::{Matmul, MatmulStage};
use super::layout::{Product, Products};
use super::{STAGED, pairing, staged};

struct MatmulPlan {
    products: Products,
    output: Output,
}

pub fn prepare(a: &Path, b: &Path, mut output: Output) -> Result<Prepared> {
    let (inputs, mut products) = pairing::pair(a, b)?;
    output.is_folder |= a.is_dir() || b.is_dir();
    if !output.is_folder {
        products[0].name = OsText::default();
    }
    let plan = MatmulPlan { products: Products::new(products), output: output.clone() };
    Ok(Prepared::new(&Matmul, Matmul.spec(&JobOptions::default(), inputs, output), plan))
}

impl Plan for MatmulPlan {
    type Stage = MatmulStage;
    type End = Staged;

    fn next(&self, context: &PlanContext) -> Result<Step<MatmulStage>> {
        let units = self.products.iter().map(Product::units).sum();
        let bytes = self.products.iter().map(Product::file_size).sum();
        let stage = |name| Stage::new(name, units, bytes);
        // Bytes differ between writers only if one is faulty, or in a large product on two instruction sets.
        let may_differ =
            context.options.verify || context.mixed_kernels && !self.products.iter().all(Product::is_small);
        match &context.finished[..] {
            [] => {
                staged::create(&context.staging.join(STAGED), &self.products, self.output.is_folder)?;
                Ok(Step::Run(
                    Stage { is_main: true, ..stage(MAP) },
                    MatmulStage::Multiply(self.products.clone()),
                ))
            }
            [_] if context.options.verify => Ok(Step::Run(
                Stage { role: Role::Check, reads: vec![StageIndex(0)], ..stage("verify") },
                MatmulStage::Verify(self.products.clone()),
            )),
            [pieces, ..] if context.had_stragglers && may_differ => {
                self.checked_copy(&context.staging, pieces).map(|name| Step::Done(Staged(name)))
            }
            _ => Ok(Step::Done(Staged(STAGED.into()))),
        }
    }

    fn is_sound(&self, context: &PlanContext, _: &MatmulStage, unit: Unit, journalled: &Pieces) -> bool {
        self.is_in_output(&context.staging.join(STAGED), unit, journalled.all()[unit as usize].result)
    }

    fn is_in_output(&self, output: &Path, unit: Unit, result: UnitResult) -> bool {
        let (product, _, own) = self.products.locate(unit);
        let file = SharedFile::open(&staged::path(output, product)).ok();
        file.and_then(|file| staged::read_back(&file, product, own, |_, _| Ok(())).ok())
            == Some(result.checksum())
    }

    fn describe(&self, _: &MatmulStage, unit: Unit) -> String {
        let (product, _, own) = self.products.locate(unit);
        let (bytes, file) = (product.bytes(own), OsText::new(staged::path(&self.output.path, product)));
        format!("bytes {} to {} of {file}", grouped(bytes.start), grouped(bytes.end))
    }

    fn source(&self, _: &MatmulStage, unit: Unit) -> Option<(usize, u64)> {
        let (product, _, own) = self.products.locate(unit);
        let rows = product.tiles(own).next()?.rows;
        let row = rows.start.midpoint(rows.end);
        let side = if product.a.step() == 0 && product.b.step() != 0 { &product.b } else { &product.a };
        let within = if side.input == product.a.input { row % product.m * side.row_stride } else { 0 };
        Some((
            side.input,
            side.data_offset
                + (side.start_of(&product.stack, row / product.m) + within) * side.dtype.size() as u64,
        ))
    }
}

impl MatmulPlan {
    /// A straggler may still hold the staged output open. It holds no copy, and every unit copied is checked.
    fn checked_copy(&self, staging: &Path, pieces: &Pieces) -> Result<String> {
        const COPY: &str = "checked";
        // An earlier master's copy may still be open, too.
        fs::discard(&staging.join(COPY));
        staged::create(&staging.join(COPY), &self.products, self.output.is_folder)?;
        let (mut units, mut damaged) = ((0..).zip(pieces.all()), Vec::new());
        for product in self.products.iter() {
            let path = staged::path(&staging.join(STAGED), product);
            let from = SharedFile::open(&path).doing("read", &path)?;
            let to = SharedFile::create(&staged::path(&staging.join(COPY), product))?;
            for (own, (unit, piece)) in (0..product.units()).zip(&mut units) {
                if staged::read_back(&from, product, own, |offset, bytes| to.write_at(bytes, offset))?
                    != piece.checksum()
                {
                    damaged.push(unit);
                }
            }
            if fs::is_networked(staging) {
                to.flush()?;
            }
        }
        if damaged.is_empty() { Ok(COPY.into()) } else { Err(Error::damaged(pieces.stage(), damaged)) }
    }
}
