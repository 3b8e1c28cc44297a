//! Shares a short piece of work among threads, where no task runs yet.

use crate::error::{Error, Result};

/// The result of `work` for each of `items`, in order, from at most `threads` threads.
pub(crate) fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let work_through = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<R>>>();
    let mut shares = items.chunks(items.len().div_ceil(threads).max(1));
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others = Vec::from_iter(shares.map(|share| scope.spawn(move || work_through(share))));
        let mut results = work_through(own)?;
        for other in others {
            results.extend(other.join().map_err(|_| Error::interrupted())??);
        }
        Ok(results)
    })
}
