//! An input array, as its header describes it.

use marla_common::{Error, Result};
use marla_splitter::npy::{self, Header};
use marla_storage::input::InputFile;

use super::number::{Dtype, type_name};

#[derive(Clone)]
pub struct Array {
    /// Its place among the job's inputs.
    pub input: usize,
    pub name: String,
    pub dtype: Dtype,
    pub header: Header,
}

impl Array {
    pub fn read(input: usize, file: &InputFile) -> Result<Self> {
        let name = file.path.to_string();
        let header = Header::read(&file.open(None)?, &name)?;
        let code = String::from_utf8_lossy(&header.descr).trim_matches(['\'', '"', 'u']).to_owned();
        let dtype = Dtype::parse(&code).ok_or_else(|| {
            let held = type_name(&code, header.item_size);
            Error::invalid(format!(
                "{name} holds {held} ({code:.80}); products take float32, float64, complex64 and complex128"
            ))
            .hint(format!(
                "convert it into a new file first: np.save({:?}, np.load({name:?}).astype(np.float64))",
                format!("{}-float64.npy", name.trim_end_matches(".npy"))
            ))
        })?;
        Ok(Self { input, name, dtype, header })
    }

    /// Checked after the shapes, whose mismatch says more about a wrong file.
    pub fn ensure_nothing_follows(&self, inputs: &[InputFile]) -> Result<()> {
        self.header.ensure_nothing_follows(inputs[self.input].size(), &self.name)
    }

    /// How many elements lie between neighbours along this axis.
    pub fn stride(&self, axis: usize) -> u64 {
        let shape = &self.header.shape;
        let faster = if self.header.fortran_order { &shape[..axis] } else { &shape[axis + 1..] };
        // Only an array without elements can have sizes whose product overflows.
        npy::product(faster.iter().copied()).unwrap_or(0)
    }
}

/// The array's name and shape, for messages.
impl std::fmt::Display for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of shape {}", self.name, npy::shape_text(&self.header.shape))
    }
}
