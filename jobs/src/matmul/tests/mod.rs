//! What can be shown of products without a master. The comparison with numpy is in tests/python/test_matmul.py.

mod cluster;
mod cutting;
mod verifying;

use marla_common::text::OsText;
use marla_splitter::npy::Header;

use super::algebra;
use super::array::Array;
use super::cutting::Product;
use super::number::Dtype;

fn array(input: usize, code: &str, shape: &[u64]) -> Array {
    let dtype = Dtype::parse(code).unwrap();
    Array {
        input,
        name: String::new(),
        dtype,
        header: Header::new(code, dtype.size() as u64, shape.to_vec()),
    }
}

fn product(code: &str, a: &[u64], b: &[u64]) -> Product {
    Product::new(OsText::default(), algebra::matmul(&array(0, code, a), &array(1, code, b)).unwrap())
}
