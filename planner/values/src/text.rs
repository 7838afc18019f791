//! The text form of each type: literals, text parameters and text results.

use crate::{Env, Result, Type, Value};

/// Reads a value, applying the type's modifier as an assignment does.
pub fn parse<'a>(_text: &'a str, _ty: &Type, _env: &Env) -> Result<Value<'a>> {
    todo!()
}

/// Appends a value that is not NULL.
pub fn write(_value: &Value<'_>, _ty: &Type, _env: &Env, _out: &mut String) {
    todo!()
}

pub fn to_string(value: &Value<'_>, ty: &Type, env: &Env) -> String {
    let mut out = String::new();
    write(value, ty, env, &mut out);
    out
}

/// Appends `unscaled / 10^scale` with exactly `scale` decimals, without allocating.
pub fn write_decimal(_unscaled: i128, _scale: u8, _out: &mut String) {
    todo!()
}

/// Quotes a name where SQL needs it.
pub fn quote_ident(_name: &str) -> std::borrow::Cow<'_, str> {
    todo!()
}

pub fn quote_literal(_text: &str) -> String {
    todo!()
}
