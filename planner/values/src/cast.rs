//! Which casts exist, where each applies unasked, and what it does to a value.

use crate::{Env, Result, Type, Value};

/// Where a cast happens. A cast allowed in one context is allowed in those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Context {
    Implicit,
    Assignment,
    Explicit,
}

pub fn is_allowed(_from: &Type, _to: &Type, _context: Context) -> bool {
    todo!()
}

/// Casts a value, which may be NULL, and applies the target's modifier.
pub fn apply<'a>(_value: Value<'a>, _from: &Type, _to: &Type, _context: Context, _env: &Env) -> Result<Value<'a>> {
    todo!()
}
