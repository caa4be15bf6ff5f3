//! `matmul`: products of .npy files, with numpy's meaning, written in place into the staged output.

mod compute;
mod execute;
mod freivalds;
mod gather;
mod layout;
mod number;
mod operand;
mod pairing;
mod plan;
mod reader;
mod source;
mod staged;

use marla_common::{Error, Result};
use marla_kernels::Kernel;

pub use execute::Matmul;
pub use plan::prepare;

/// The output's name in the staging folder.
const STAGED: &str = "output";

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
