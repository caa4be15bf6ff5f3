//! matmul on the master: multiply, verify if asked, and commit.

use std::path::Path;

use marla_common::piece::Piece;
use marla_common::stage::{MAP, Role, Stage, VERIFY};
use marla_common::text::{OsText, grouped};
use marla_common::{Error, IoContext, Result, StageIndex, Unit};
use marla_job_traits::{Plan, PlanContext, Step};
use marla_storage::fs::{self, SharedFile};
use marla_storage::piece::Pieces;
use marla_storage::spec::{JobSpec, Output};

use super::layout::{Product, Products};
use super::{KIND, STAGED, pairing, staged};
use crate::Prepared;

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
    Ok(Prepared {
        spec: JobSpec::new(KIND, inputs, &(), output),
        plan: Box::new(plan),
        roots: Default::default(),
    })
}

impl Plan for MatmulPlan {
    fn next(&self, context: &PlanContext) -> Result<Step> {
        let units = self.products.iter().map(Product::units).sum();
        let bytes = self.products.iter().map(Product::file_size).sum();
        let stage = |name| Stage::new(name, units, bytes).with_detail(&self.products);
        // Bytes differ between writers only if one is faulty, or in a large product on two instruction sets.
        let may_differ =
            context.options.verify || context.mixed_kernels && !self.products.iter().all(Product::is_small);
        match &context.finished[..] {
            [] => {
                staged::create(&context.staging.join(STAGED), &self.products, self.output.is_folder)?;
                Ok(Step::Run(stage(MAP)))
            }
            [_] if context.options.verify => {
                Ok(Step::Run(Stage { role: Role::Check, reads: Some(StageIndex(0)), ..stage(VERIFY) }))
            }
            [pieces, ..] if context.had_stragglers && may_differ => {
                self.checked_copy(&context.staging, pieces).map(Step::Commit)
            }
            _ => Ok(Step::Commit(STAGED.into())),
        }
    }

    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool {
        let piece = journalled.all()[unit as usize];
        match stage.role {
            Role::Check => context.finished[0].all()[unit as usize].checksum == piece.checksum,
            _ => self.is_in_output(&context.staging.join(STAGED), unit, piece),
        }
    }

    fn is_in_output(&self, output: &Path, unit: Unit, piece: Piece) -> bool {
        let (product, _, own) = self.products.locate(unit);
        let file = SharedFile::open(&staged::path(output, product)).ok();
        file.and_then(|file| staged::read_back(&file, product, own, |_, _| Ok(())).ok())
            == Some(piece.checksum)
    }

    fn describe(&self, _: &Stage, unit: Unit) -> String {
        let (product, _, own) = self.products.locate(unit);
        let (bytes, file) = (product.bytes(own), OsText::new(staged::path(&self.output.path, product)));
        format!("bytes {} to {} of {file}", grouped(bytes.start), grouped(bytes.end))
    }

    fn source(&self, _: &Stage, unit: Unit) -> Option<(usize, u64)> {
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
                    != piece.checksum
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
