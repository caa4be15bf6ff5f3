//! Runs that each write an .npy file, which are joined into one array along the first axis.

use std::sync::Arc;

use marla_common::{Error, ErrorKind, Result};
use marla_splitter::npy::{Header, shape_text};
use marla_storage::input::ReadAt;
use marla_storage::piece::Pieces;

use super::refusal::cannot_join;
use crate::assemble::Trim;

fn header_of(output: &dyn ReadAt) -> Result<Header> {
    let header = Header::read_single_array(output, "a run's output").map_err(|error| match error.kind {
        ErrorKind::Invalid => cannot_join(&error.message),
        _ => error,
    })?;
    if header.shape.is_empty() { Err(cannot_join("a run wrote an array without axes")) } else { Ok(header) }
}

/// Only in C order do the slices of one array come before those of the next.
pub fn in_c_order(file: &Vec<u8>) -> Result<Vec<u8>> {
    let mut header = header_of(file)?;
    let (data, item) = (&file[header.data_offset as usize..], header.item_size as usize);
    let shape: Vec<_> = header.shape.iter().map(|&size| size as usize).collect();
    let strides: Vec<_> =
        (0..shape.len()).map(|axis| item * shape[..axis].iter().product::<usize>()).collect();
    header.fortran_order = false;
    let (mut ordered, mut index, mut offset) = (header.to_bytes(), vec![0; shape.len()], 0);
    ordered.reserve_exact(data.len());
    for _ in 0..data.len() / item.max(1) {
        ordered.extend_from_slice(&data[offset..offset + item]);
        for axis in (0..shape.len()).rev() {
            (index[axis], offset) = (index[axis] + 1, offset + strides[axis]);
            if index[axis] < shape[axis] {
                break;
            }
            (index[axis], offset) = (0, offset - shape[axis] * strides[axis]);
        }
    }
    Ok(ordered)
}

pub fn trim(pieces: &Arc<Pieces>) -> Result<Trim> {
    let headers = Error::collect_damage((0..pieces.count()).map(|unit| {
        let output = pieces.partition(unit, 0)?;
        (output.size() > 0).then(|| header_of(&output)).transpose()
    }))?;
    // A filter that keeps nothing may well write an empty array of any type.
    let filled = || headers.iter().flatten().filter(|header| header.shape[0] > 0);
    let mut joined = filled()
        .chain(headers.iter().flatten())
        .next()
        .cloned()
        .ok_or_else(|| cannot_join("no run wrote an array"))?;
    let fits = |header: &&Header| {
        (&header.descr, &header.shape[1..], header.fortran_order)
            == (&joined.descr, &joined.shape[1..], false)
    };
    if let Some(other) = filled().find(|header| !fits(header)) {
        let [first, other] = [&joined, other]
            .map(|it| format!("{} {}", shape_text(&it.shape), String::from_utf8_lossy(&it.descr)));
        return Err(cannot_join(&format!(
            "one run wrote an array of {first:.200}, and another one of {other:.200}"
        )));
    }
    joined.shape[0] = filled().map(|header| header.shape[0]).fold(0, u64::saturating_add);
    let data = |header: &Header| header.data_offset..header.data_offset + header.data_size();
    Ok(Trim {
        prefix: joined.to_bytes(),
        kept: headers.iter().map(|header| header.as_ref().map_or(0..0, data)).collect(),
    })
}
