//! The functions whose meaning in Databricks' dialect is not PostgreSQL's. Each is that of Spark in its ANSI mode.

mod calendar;
mod cast;
mod collections;
mod date_pattern;
mod json;
mod number_format;
mod numbers;
mod patterns;
mod strings;
mod times;

use std::sync::LazyLock;

pub use cast::{cast, cast_differs, is_castable};
pub use date_pattern::format_instant;
pub use json::json_at_path;
pub use number_format::number_format_type;

use super::Table;

/// Before every name in the table, so that no code takes one of these for PostgreSQL's function of that name.
pub const PREFIX: &str = "spark_";

pub static DATABRICKS: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    calendar::register(&mut table);
    collections::register(&mut table);
    date_pattern::register(&mut table);
    json::register(&mut table);
    number_format::register(&mut table);
    numbers::register(&mut table);
    patterns::register(&mut table);
    strings::register(&mut table);
    table
});
