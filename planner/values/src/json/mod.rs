//! `json` and `jsonb`.

use crate::{Env, Result, Type, Value};

/// Checks the text of a `json` value.
pub fn validate(_text: &str) -> Result<()> { todo!() }
/// The text that a `jsonb` value prints as.
pub fn normalize(_text: &str) -> Result<String> { todo!() }
/// Appends any value as `to_json` would. This is also how structs and maps print.
pub fn write_value(_value: &Value<'_>, _ty: &Type, _env: &Env, _out: &mut String) { todo!() }
/// Reads JSON text as a struct, a map or an array of them, matching fields by name.
pub fn read_value(_text: &str, _ty: &Type, _env: &Env) -> Result<Value<'static>> { todo!() }
/// Casts a `jsonb` scalar to a boolean or a number.
pub fn cast_scalar(_jsonb: &str, _to: &Type) -> Result<Value<'static>> { todo!() }
/// Appends bytes that sort as the `jsonb` value does, and are the prefix of no other's.
pub fn write_key(_jsonb: &str, _out: &mut Vec<u8>) { todo!() }
