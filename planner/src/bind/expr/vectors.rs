//! `int2vector` and `oidvector`, the arrays of the system tables that count from 0.

use datafusion::logical_expr::lit;
use lakewire_values::{Result, Type};

use crate::bind::Binder;
use crate::bind::scope::Typed;

/// The same values as an ordinary array, which has the same layout. Any other value is left as it is.
pub(super) fn as_array(value: Typed) -> Typed {
    Typed { ty: value.ty.vector_element().map_or(value.ty, Type::array), ..value }
}

/// Whether a call gives subscripts of its first argument, and that argument counts from 0.
pub(in crate::bind) fn counts_from_zero(name: &str, args: &[Typed]) -> bool {
    matches!(name, "array_lower" | "array_upper" | "array_position" | "generate_subscripts")
        && args.first().is_some_and(|first| first.ty.vector_element().is_some())
}

impl Binder<'_> {
    pub(in crate::bind) fn shift_subscript(&mut self, subscript: Typed, by: i32) -> Result<Typed> {
        self.operator("+", vec![subscript, Typed::new(lit(by), Type::Int4)])
    }
}
