//! The binary form of each type in the wire protocol.

use crate::{Env, Result, Type, Value};

pub fn read<'a>(_bytes: &'a [u8], _ty: &Type, _env: &Env) -> Result<Value<'a>> {
    todo!()
}

/// Appends a value that is not NULL, without its length.
pub fn write(_value: &Value<'_>, _ty: &Type, _env: &Env, _out: &mut Vec<u8>) -> Result<()> {
    todo!()
}
