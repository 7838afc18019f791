//! The part of a session that can change a value.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::datetime::TimeZone;
use crate::{Dialect, Result, Type};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Env {
    pub time_zone: TimeZone,
    /// When the transaction began, in microseconds since the Unix epoch. This is `now()`.
    pub transaction_time: i64,
    pub statement_time: i64,
    pub clock_words: Witness,
    pub names: NameSource,
    /// That of the text being bound.
    pub dialect: Dialect,
}

/// The catalog, as the `reg*` types need it.
pub trait Names: Any + Send + Sync {
    fn name(&self, ty: &Type, oid: u32) -> Option<String>;
    fn oid(&self, ty: &Type, name: &str) -> Result<u32>;
}

/// A statement has only one, so it never makes two environments differ.
#[derive(Clone, Default)]
pub struct NameSource(pub Option<Arc<dyn Names>>);

impl PartialEq for NameSource {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for NameSource {}

impl Hash for NameSource {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for NameSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

/// Notes whether a text such as `'today'` was read, whose value then holds for this transaction alone.
#[derive(Clone, Debug, Default)]
pub struct Witness(Option<Arc<AtomicBool>>);

impl Witness {
    pub fn watching() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn has_seen(&self) -> bool {
        self.0.as_ref().is_some_and(|seen| seen.load(Ordering::Relaxed))
    }
}

impl Env {
    /// The moment that `'now'` and `'today'` refer to.
    pub(crate) fn time_of_clock_words(&self) -> i64 {
        self.clock_words.0.iter().for_each(|seen| seen.store(true, Ordering::Relaxed));
        self.transaction_time
    }
}

impl PartialEq for Witness {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Witness {}

impl Hash for Witness {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
