//! The process's allocator: mimalloc, with a count of the bytes in use.
//!
//! The memory limit rests on this count, so it covers what no operator thought to report.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

use mimalloc::MiMalloc;

/// How far a thread's count may run ahead of the shared one, which all threads would otherwise contend for.
const UNREPORTED_BYTES: usize = 64 << 10;

/// Blocks from this size lie in pages of half a megabyte and more, of which each thread has its own for each size.
const LARGE_BLOCK_BYTES: isize = 8 << 10;
/// A thread that has taken less in such blocks has little to tidy.
const UNTIDY_BYTES: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static IN_USE: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static TALLY: Tally = const { Tally { reported: Cell::new(0), unreported: Cell::new(0), untidy: Cell::new(0) } };
}

/// The bytes that have been allocated and not freed.
pub fn in_use() -> usize {
    IN_USE.load(Ordering::Relaxed).max(0) as usize
}

/// What this thread has allocated since it began, less what it has freed.
pub fn net_of_this_thread() -> isize {
    TALLY.try_with(|tally| tally.reported.get().wrapping_add(tally.unreported.get())).unwrap_or(0)
}

/// Hands freed memory back to the system. The allocator does so by itself only a second later, and never while idle.
pub fn give_back() {
    // SAFETY: mimalloc allows this call on any thread at any time.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// Lets go of this thread's empty pages, which no other thread can do. It is for a thread that is about to wait.
pub fn tidy() {
    // SAFETY: mimalloc allows this call on any thread at any time.
    unsafe { libmimalloc_sys::mi_collect(false) }
}

/// The same, if the thread has taken enough since it last did so.
pub fn tidy_if_due() {
    if TALLY.try_with(|tally| tally.untidy.get() > UNTIDY_BYTES && tally.untidy.take() > 0).unwrap_or(false) {
        tidy();
    }
}

struct Tally {
    reported: Cell<isize>,
    unreported: Cell<isize>,
    /// In large blocks, since it last tidied.
    untidy: Cell<usize>,
}

impl Tally {
    #[inline]
    fn add(&self, bytes: isize) {
        if bytes >= LARGE_BLOCK_BYTES {
            self.untidy.set(self.untidy.get().saturating_add(bytes as usize));
        }
        self.unreported.set(self.unreported.get() + bytes);
        if self.unreported.get().unsigned_abs() > UNREPORTED_BYTES {
            self.report();
        }
    }

    #[cold]
    fn report(&self) {
        let bytes = self.unreported.take();
        self.reported.set(self.reported.get().wrapping_add(bytes));
        IN_USE.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.report();
    }
}

#[inline]
fn count(bytes: isize) {
    // A thread that is ending has no tally any more.
    if TALLY.try_with(|tally| tally.add(bytes)).is_err() {
        IN_USE.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// An allocation that failed has changed nothing.
#[inline]
fn counted(block: *mut u8, growth: isize) -> *mut u8 {
    if !block.is_null() {
        count(growth);
    }
    block
}

struct Counting;

// SAFETY: each method hands its arguments to mimalloc unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is mimalloc's.
        counted(unsafe { MiMalloc.alloc(layout) }, layout.size() as isize)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is mimalloc's.
        counted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size() as isize)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is mimalloc's.
        counted(unsafe { MiMalloc.realloc(block, layout, size) }, size as isize - layout.size() as isize)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn what_threads_allocate_is_counted_until_it_is_freed_even_after_they_end() {
        let (before, small) = (in_use(), UNREPORTED_BYTES / 2);
        let allocate = move || {
            let start = net_of_this_thread();
            let block = black_box(vec![0u8; small]);
            assert_eq!(net_of_this_thread() - start, small as isize);
            block
        };
        let blocks = Vec::from_iter((0..200).map(|_| std::thread::spawn(allocate).join().unwrap()));
        assert!(in_use().abs_diff(before + 200 * small) < 4 * UNREPORTED_BYTES);
        drop(blocks);
        assert!(in_use().abs_diff(before) < 4 * UNREPORTED_BYTES);
    }
}
