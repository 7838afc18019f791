//! The bounds on input that an operator may set. They hold for the whole process, as its stacks and its memory do.

use std::sync::atomic::{AtomicUsize, Ordering};

/// How deeply expressions, queries, joins and types may nest, in all.
pub static SQL_DEPTH: Limit = Limit::new(1000, 1000);
/// The deepest nesting of arrays and objects, which bounds every recursion over them.
pub static JSON_DEPTH: Limit = Limit::new(400, 1000);
/// A line, a record or an object, of a file or of COPY. PostgreSQL's own limit is the most.
pub static LINE_BYTES: Limit = Limit::new(1 << 30, 1 << 30);
/// A text or a binary value that a function makes. PostgreSQL's own limit is the most.
pub static VALUE_BYTES: Limit = Limit::new((1 << 30) - 5, (1 << 30) - 5);
/// What one gzip or zstd file may expand to.
pub static DECOMPRESSED_BYTES: Limit = Limit::new(100 << 30, usize::MAX);

/// The elements of an array, and the rows of a set that must be held at once.
pub fn most_elements() -> usize {
    VALUE_BYTES.get() / 16
}

pub struct Limit {
    value: AtomicUsize,
    /// More would not be safe.
    pub most: usize,
}

impl Limit {
    const fn new(default: usize, most: usize) -> Self {
        Self { value: AtomicUsize::new(default), most }
    }

    pub fn get(&self) -> usize {
        self.value.load(Ordering::Relaxed)
    }

    pub fn set(&self, value: usize) {
        self.value.store(value.min(self.most), Ordering::Relaxed);
    }
}
