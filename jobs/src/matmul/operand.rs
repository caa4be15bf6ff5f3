//! One side of a product: where each element of each matrix lies in its file.

use marla_common::{Error, Result};
use marla_splitter::npy::Header;
use marla_storage::input::InputFile;
use serde::{Deserialize, Serialize};

use super::number::{Dtype, type_name};

/// An input as its header describes it.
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
                "{name} holds {held} ({code:.80}); matmul takes float32, float64, complex64 and complex128"
            ))
            .hint(format!(
                "convert it into a new file first: np.save({:?}, np.load({name:?}).astype(np.float64))",
                format!("{}-float64.npy", name.trim_end_matches(".npy"))
            ))
        })?;
        if header.shape.is_empty() {
            return Err(Error::invalid(format!(
                "{name} holds a single number, and matmul needs at least a vector"
            ))
            .hint("reshape it to (1,) or (1, 1)"));
        }
        Ok(Self { input, name, dtype, header })
    }

    /// Each dimension's size, and its stride in elements.
    pub fn axes(&self) -> Vec<(u64, u64)> {
        let shape = &self.header.shape;
        let stride = |axis: usize| {
            if self.header.fortran_order { &shape[..axis] } else { &shape[axis + 1..] }.iter().product()
        };
        (0..shape.len()).map(|axis| (shape[axis], stride(axis))).collect()
    }
}

/// Strides count elements.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operand {
    pub input: usize,
    pub dtype: Dtype,
    pub data_offset: u64,
    /// Along each dimension of the product's stack; 0 where this side is broadcast.
    pub stack_strides: Vec<u64>,
    pub row_stride: u64,
    pub column_stride: u64,
}

impl Operand {
    /// The first element of the matrix that goes into the product's matrix number `matrix`.
    pub fn start_of(&self, stack: &[u64], mut matrix: u64) -> u64 {
        let along = |(size, stride): (&u64, &u64)| {
            let index = matrix % size;
            matrix /= size;
            index * stride
        };
        stack.iter().zip(&self.stack_strides).rev().map(along).sum()
    }

    /// From one matrix to the next within a run.
    pub fn step(&self) -> u64 {
        self.stack_strides.last().copied().unwrap_or(0)
    }
}
