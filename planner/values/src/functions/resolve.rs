//! Choosing among overloads, and the common type of several expressions, by PostgreSQL's rules.

use super::{Function, Table};
use crate::{Result, Type};

pub struct Resolved<'t> {
    pub function: &'t Function,
    /// The type to cast each argument to, by position, followed by those of parameters left to their defaults.
    /// An argument that is already of its parameter's kind keeps its own type, modifier included.
    pub arg_types: Vec<Type>,
    pub result: Type,
}

impl Table {
    /// The overload of a function that these arguments call: 42883 if there is none, 42725 if several tie.
    pub fn resolve_function(&self, _name: &str, _args: &[Type]) -> Result<Resolved<'_>> {
        todo!()
    }

    /// The same for an operator with one or two operands.
    pub fn resolve_operator(&self, _name: &str, _args: &[Type]) -> Result<Resolved<'_>> {
        todo!()
    }

    /// The one type that both sides of `=`, `<` and so on are cast to before they are compared.
    pub fn comparison_type(&self, _operator: &str, _left: &Type, _right: &Type) -> Result<Type> {
        todo!()
    }
}

/// The type of a CASE, UNION, COALESCE and so on, which `construct` names in the error (42804, 42846).
/// A modifier is kept only if every input has it. Inputs that are all `unknown` give text.
pub fn common_type(_construct: &str, _types: &[Type]) -> Result<Type> {
    todo!()
}
