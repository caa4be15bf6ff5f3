//! `marla cancel`.

use std::path::Path;
use std::time::{Duration, Instant};

use marla_common::Error;
use marla_worker::Unreachable;

use super::source::{PATIENCE, find, master_of};
use crate::commands::block_on;
use crate::console;
use crate::exit::Failure;

/// Returns once the master has let go of the job, so that the next command finds it free.
pub fn run(job: &Path) -> Result<(), Failure> {
    let dir = find(job).map_err(Failure::before_start)?;
    let epoch = dir.last_epoch();
    let no_answer = || {
        Error::failed("the job's master does not answer").hint("try again on its host, or end its process")
    };
    block_on(async {
        match async { master_of(&dir).await?.cancel(PATIENCE).await }.await {
            Err(Unreachable::Silent) => return Err(Failure::after_start(no_answer())),
            Err(Unreachable::Refused) => console::say("the job is not running"),
            Ok(()) => {
                let since = Instant::now();
                while dir.read_claim(epoch).is_some() && since.elapsed() < PATIENCE * 4 {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                console::say("cancelled; its finished work is kept, and the same command resumes it");
            }
        }
        Ok(())
    })
}
