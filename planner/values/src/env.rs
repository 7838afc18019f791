//! The part of a session that can change a value.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::datetime::TimeZone;
use crate::{Dialect, Result, Type};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Env {
    pub time_zone: TimeZone,
    /// When the transaction began, in microseconds since the Unix epoch. This is `now()`.
    pub transaction_time: i64,
    pub statement_time: i64,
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
