//! `place` on a worker: writing one block to the node's own disk.

use std::io::Write;

use marla_common::unit_result::UnitResult;
use marla_common::{Error, IoContext, Result};
use marla_job_traits::{Execute, Produced, StageContext, UnitContext};
use marla_storage::fs;
use marla_storage::input::ReadAt;
use marla_storage::placement::{FRAME, frame_checksum, identity};

use super::replicas::Detail;

pub struct Copier {
    pub stage: StageContext,
    pub detail: Detail,
}

impl Execute for Copier {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let (placement, (input, block, _)) =
            (&self.detail.placement, self.detail.replicas[unit.unit as usize]);
        let file = &self.stage.manifest.job.inputs[input];
        let (source, identity, start) = (file.open(None)?, identity(file), block * placement.block_size);
        let (path, end) = (
            placement.copy_path(&self.stage.node, identity, block),
            file.size().min(start + placement.block_size),
        );
        let copy = || {
            let mut builder = std::fs::DirBuilder::new();
            std::os::unix::fs::DirBuilderExt::mode(builder.recursive(true), 0o700);
            path.parent().map_or(Ok(()), |folder| builder.create(folder)).doing("write", &path)?;
            let (mut copy, mut frame) = (std::fs::File::create(&path).doing("write", &path)?, Vec::new());
            for offset in (start..end).step_by(FRAME) {
                unit.ensure_wanted()?;
                frame.resize((end - offset).min(FRAME as u64) as usize, 0);
                source.read_exact_at(&mut frame, offset)?;
                frame.extend(frame_checksum(identity, offset, &frame));
                frame[0] ^= u8::from(unit.corrupts);
                copy.write_all(&frame).doing("write", &path)?;
            }
            source.ensure_unchanged()
        };
        // One node's full disk is that node's failure, and no reason to stop the others.
        let as_own = |error: Error| {
            if error.kind == marla_common::ErrorKind::Stopped { Error::failed(error.message) } else { error }
        };
        copy().inspect_err(|_| fs::discard(&path)).map_err(as_own)?;
        Ok(Produced::new(UnitResult::in_place(identity), end - start))
    }
}
