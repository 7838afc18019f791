//! SQL text to Lakewire's own syntax tree.
//!
//! The tree holds only what Lakewire can mean: a clause that it has no place for is error 0A000 here, so that no
//! later stage can ignore one. Names are already folded, and special forms such as `EXTRACT(f FROM x)` are already
//! the function calls that PostgreSQL makes of them.

pub mod ast;

use lakewire_values::{Result, Type};

/// Parses every statement of a message. Empty statements are left out.
pub fn parse(_sql: &str) -> Result<Vec<ast::Parsed>> {
    todo!()
}

/// Parses the stored text of a view.
pub fn parse_query(_sql: &str) -> Result<ast::Query> {
    todo!()
}

/// Parses the stored text of a default, a check or a generated column.
pub fn parse_expr(_sql: &str) -> Result<ast::Expr> {
    todo!()
}

pub fn parse_type(_sql: &str) -> Result<Type> {
    todo!()
}

/// Parses a list such as `id BIGINT, name STRING`.
pub fn parse_schema(_sql: &str) -> Result<Vec<lakewire_values::Field>> {
    todo!()
}

/// Parses a comma-separated list of identifiers, such as the value of `search_path`.
pub fn parse_identifiers(_sql: &str) -> Result<Vec<String>> {
    todo!()
}
