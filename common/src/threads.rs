//! Doing the same thing to many items on a few threads, where each item costs a wait for the file server.

/// The results are in the order of the items. A panic in `work` is passed on.
pub fn map_on_threads<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let work_through = |share: &[T]| share.iter().map(&work).collect::<Vec<_>>();
    let mut shares = items.chunks(items.len().div_ceil(threads).max(1));
    let own_share = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| work_through(share))).collect();
        let mut results = work_through(own_share);
        for thread in others {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}
