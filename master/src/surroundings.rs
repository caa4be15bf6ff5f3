//! Noticing that the job's directory or its inputs have been taken from under it.

use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use marla_common::text::shown;
use marla_common::{Error, Result};
use marla_storage::input::InputFile;
use tokio::task::spawn_blocking;

use crate::driver::panicked;
use crate::handle::Handle;
use crate::planner::Planner;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Where looking is slow, as with a million inputs, it takes at most one part in this many of the time.
const REST: u32 = 50;

fn is_missing(path: &Path) -> bool {
    std::fs::metadata(path).is_err_and(|error| error.kind() == NotFound)
}

impl Planner {
    fn ensure_job_directory(&self) -> Result<()> {
        let store = &self.store;
        // A master that has taken over may rightly have removed the scratch folder.
        if (is_missing(&store.dir.claim(store.epoch)) || is_missing(&store.scratch)) && !store.is_deposed() {
            let place = shown(store.dir.path());
            return Err(Error::failed(format!("the job directory {place} was deleted or moved while the job ran"))
                .hint("the finished work went with it; the same command starts over, and --job-dir names a safer place"));
        }
        Ok(())
    }

    /// An input that is away may be back in a moment, and runs that need it wait as in any outage.
    fn ensure_inputs(&self) -> Result<()> {
        let differs = |input: &&InputFile| {
            std::fs::metadata(&input.path).is_ok_and(|status| input.stamp != (&status).into())
        };
        self.job.spec.inputs.iter().filter(differs).try_for_each(InputFile::ensure_unchanged)
    }
}

/// Whatever else went wrong once the job directory was gone only followed from that.
pub async fn real_cause(planner: &Arc<Planner>, error: Error) -> Error {
    let planner = planner.clone();
    spawn_blocking(move || planner.ensure_job_directory().err()).await.ok().flatten().unwrap_or(error)
}

pub async fn watch_surroundings(handle: Handle, planner: Arc<Planner>) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let (began, planner) = (Instant::now(), planner.clone());
        let look = move || planner.ensure_job_directory().and_then(|()| planner.ensure_inputs());
        if let Err(error) = spawn_blocking(look).await.map_err(panicked).and_then(|looked| looked) {
            return handle.stop(error);
        }
        pause = SHORTEST_PAUSE.max(began.elapsed() * REST);
    }
}
