//! The staged output: making its files, and reading a unit's bytes back with their checksum.

use std::io::ErrorKind::UnexpectedEof;
use std::path::{Path, PathBuf};

use marla_common::{IoContext, Result, Unit, checksum};
use marla_storage::fs::SharedFile;

use super::layout::{Product, Products, Tile};

pub fn path(root: &Path, product: &Product) -> PathBuf {
    if product.name.bytes().is_empty() { root.to_owned() } else { root.join(&product.name) }
}

/// Makes every file at its full size, keeping what is already there.
pub fn create(root: &Path, products: &Products, is_folder: bool) -> Result<()> {
    if is_folder {
        std::fs::create_dir_all(root).doing("create", root)?;
        SharedFile::create(&root.join("_SUCCESS"))?;
    }
    products
        .iter()
        .try_for_each(|product| SharedFile::create(&path(root, product))?.reserve(product.file_size()))
}

/// A unit's checksum is the sum over its stretches, so it does not depend on their order.
#[derive(Default)]
pub struct Checksum(pub u64);

impl Checksum {
    pub fn add(&mut self, offset: u64, bytes: &[u8]) {
        self.0 = self.0.wrapping_add(checksum(offset, bytes));
    }

    /// Reads one stretch. One that the file is too short for reads as anything, and so fails the checksum.
    pub fn read(&mut self, file: &SharedFile, offset: u64, buffer: &mut [u8]) -> Result<()> {
        match file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == UnexpectedEof => self.0 = self.0.wrapping_add(1),
            other => other.doing("read", file.path())?,
        }
        self.add(offset, buffer);
        Ok(())
    }

    pub fn read_tile(
        &mut self,
        file: &SharedFile,
        product: &Product,
        unit: Unit,
        tile: &Tile,
        bytes: &mut [u8],
    ) -> Result<()> {
        product
            .segments(unit, tile)
            .into_iter()
            .try_for_each(|(offset, within)| self.read(file, offset, &mut bytes[within]))
    }
}

/// The checksum of what the unit's bytes are now. Each stretch is also shown to `visit`.
pub fn read_back(
    file: &SharedFile,
    product: &Product,
    unit: Unit,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<u64> {
    let header = (unit == 0).then(|| (0, 0..product.header().len()));
    let (mut checksum, mut buffer) = (Checksum::default(), Vec::new());
    for (offset, within) in
        header.into_iter().chain(product.tiles(unit).flat_map(|tile| product.segments(unit, &tile)))
    {
        buffer.resize(within.len(), 0);
        checksum.read(file, offset, &mut buffer)?;
        visit(offset, &buffer)?;
    }
    Ok(checksum.0)
}
