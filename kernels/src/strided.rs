//! How callers describe a matrix.

/// A matrix whose element (i, j) is `data[i * row_stride + j * column_stride]`.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a, T> {
    pub data: &'a [T],
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a, T> Strided<'a, T> {
    /// A matrix whose rows are contiguous.
    pub fn by_rows(data: &'a [T], row_stride: usize) -> Self {
        Self { data, row_stride, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { data: self.data, row_stride: self.column_stride, column_stride: self.row_stride }
    }
}

/// The same for a result. Its elements should not overlap, and those between them are left alone.
#[derive(Debug)]
pub struct StridedMut<'a, T> {
    pub data: &'a mut [T],
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a, T> StridedMut<'a, T> {
    /// A matrix whose rows are contiguous.
    pub fn by_rows(data: &'a mut [T], row_stride: usize) -> Self {
        Self { data, row_stride, column_stride: 1 }
    }
}
