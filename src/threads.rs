//! Helpers for what threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result, catch_panic};

/// A panic fails only its own attempt, so the others go on with what it held.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The result of `work` for each of `items`, in order, from at most `threads` threads.
pub(crate) fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let work_through = |items: &[T]| catch_panic(|| items.iter().map(&work).collect::<Result<Vec<R>>>());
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
