//! The order of values.

use std::cmp::Ordering;

use crate::{Type, Value};

/// Whether the type has `=` and `<`. `json`, `void` and maps have neither.
pub fn is_ordered(_ty: &Type) -> bool {
    todo!()
}

/// NULL equals NULL and is greater than everything else, as it is inside arrays and rows.
pub fn compare(_left: &Value<'_>, _right: &Value<'_>, _ty: &Type) -> Ordering {
    todo!()
}

/// Appends bytes whose order and equality are those of [`compare`].
pub fn write_key(_value: &Value<'_>, _ty: &Type, _out: &mut Vec<u8>) {
    todo!()
}
