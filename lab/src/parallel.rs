//! Runs several settings at once, on threads.

use std::sync::{Mutex, mpsc};

use marla_common::{Error, Result, lock};

/// Does `work` for every item on `threads` threads, and hands each result to `take` as it comes.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
    mut take: impl FnMut(&T, R) -> Result<()>,
) -> Result<()> {
    let queue = Mutex::new(items.iter());
    std::thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        for _ in 0..threads.min(items.len()) {
            let (sender, queue, work) = (sender.clone(), &queue, &work);
            let serve = move || {
                for item in std::iter::from_fn(|| lock(queue).next()) {
                    // The thread waits until its result is stored, so that a kill loses only what was running.
                    let (stored, wait) = mpsc::channel();
                    if sender.send((item, work(item), stored)).is_err() || wait.recv().is_err() {
                        return;
                    }
                }
            };
            let thread = std::thread::Builder::new().spawn_scoped(scope, serve);
            thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        }
        drop(sender);
        results
            .into_iter()
            .try_for_each(|(item, result, stored)| take(item, result).map(|()| _ = stored.send(())))
    })
}
