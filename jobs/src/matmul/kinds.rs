//! The two jobs. They differ in what the user types, and share all that follows.

use std::path::{Path, PathBuf};

use marla_common::text::OsText;
use marla_common::{Error, Result};
use marla_job_traits::{Execute, JobKind, Prepared, StageContext, Supports};
use marla_kernels::Kernel;
use marla_storage::input::InputFile;
use marla_storage::spec::{JobOptions, Output};
use serde::{Deserialize, Serialize};

use super::algebra::{self, Subscripts};
use super::array::Array;
use super::cutting::Product;
use super::execute::executor;
use super::pairing::{self, Paired};
use super::plan::ProductPlan;
use super::stage::ProductStage;
use super::version_1::Bands;

/// The best kernel of this machine, unless `MARLA_KERNEL` names another.
pub fn kernel() -> Result<Kernel> {
    let Some(name) = std::env::var_os("MARLA_KERNEL").filter(|name| !name.is_empty()) else {
        return Ok(Kernel::best());
    };
    Kernel::available().into_iter().find(|kernel| name == kernel.name()).ok_or_else(|| {
        let available: Vec<_> = Kernel::available().into_iter().map(Kernel::name).collect();
        Error::invalid(format!("MARLA_KERNEL is {}, which this processor cannot run", name.display()))
            .hint(format!("unset it, or choose from {}", available.join(", ")))
    })
}

pub struct Matmul;

impl Matmul {
    pub fn prepare(a: &Path, b: &Path, mut output: Output) -> Result<Prepared> {
        let (inputs, pairs) = pairing::pair(a, b)?;
        output.is_folder |= a.is_dir() || b.is_dir();
        let (mut products, mut bands) = (Vec::new(), Bands::default());
        for Paired { name, a, b } in pairs {
            let name = if output.is_folder { name } else { OsText::default() };
            let product = Product::new(name, algebra::matmul(&a, &b)?);
            a.ensure_nothing_follows(&inputs).and(b.ensure_nothing_follows(&inputs))?;
            bands.add(&product, &a);
            products.push(product);
        }
        let plan = ProductPlan::new(vec![products], Some(bands), output.path.clone());
        Ok(Prepared::new(&Self, Self.spec(&JobOptions::default(), inputs, output), plan))
    }
}

impl JobKind for Matmul {
    type Options = JobOptions;
    type Stage = ProductStage;

    fn name(&self) -> &'static str {
        "matmul"
    }

    fn supports(&self) -> Supports {
        Supports { verify: true, ..Supports::default() }
    }

    fn executor(
        &self,
        _: JobOptions,
        stage: ProductStage,
        context: StageContext,
    ) -> Result<Box<dyn Execute>> {
        Ok(executor(stage, context, kernel()?))
    }
}

pub struct Einsum;

#[derive(Serialize, Deserialize)]
pub struct EinsumSettings {
    subscripts: String,
}

impl Einsum {
    pub fn prepare(subscripts: &str, operands: &[PathBuf], output: Output) -> Result<Prepared> {
        let subscripts = Subscripts::parse(subscripts, operands.len())?;
        if output.is_folder {
            return Err(Error::invalid("einsum writes one array, not a folder")
                .hint("name a file, without a `/` at its end"));
        }
        let inputs = operands.iter().map(|path| InputFile::find(path)).collect::<Result<Vec<_>>>()?;
        // A file that is named twice is one source, so that what both operands need of it is read once.
        let read = |file| Array::read(inputs.iter().take_while(|other| *other != file).count(), file);
        let arrays = inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let rounds = algebra::einsum(&subscripts, &arrays)?;
        arrays.iter().try_for_each(|array| array.ensure_nothing_follows(&inputs))?;
        let rounds =
            rounds.into_iter().map(|planned| vec![Product::new(OsText::default(), planned)]).collect();
        let plan = ProductPlan::new(rounds, None, output.path.clone());
        let options = JobOptions::of_settings(EinsumSettings { subscripts: subscripts.to_string() });
        Ok(Prepared::new(&Self, Self.spec(&options, inputs, output), plan))
    }
}

impl JobKind for Einsum {
    type Options = JobOptions<EinsumSettings>;
    type Stage = ProductStage;

    fn name(&self) -> &'static str {
        "einsum"
    }

    fn supports(&self) -> Supports {
        Matmul.supports()
    }

    fn executor(
        &self,
        _: Self::Options,
        stage: ProductStage,
        context: StageContext,
    ) -> Result<Box<dyn Execute>> {
        Matmul.executor(JobOptions::default(), stage, context)
    }
}
