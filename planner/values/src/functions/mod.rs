//! The signature table: every operator, function and aggregate, with the code that computes it.

mod aggregates;
mod arithmetic;
mod arrays;
pub mod databricks;
mod datetime;
mod encoding;
mod formatting;
mod json;
mod like;
mod math;
mod patterns;
mod printf;
mod resolve;
mod strings;
mod table;
mod trigonometry;
mod unify;

use std::sync::LazyLock;

pub use resolve::{ArgSource, Resolved};
pub use table::{
    Args, Body, ByRank, Function, Group, Param, Ranked, Rows, Set, StandIn, Step, Table, Totals, Volatility,
};
pub use unify::common_type;

/// The functions of PostgreSQL's dialect.
pub static POSTGRES: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    aggregates::register(&mut table);
    arithmetic::register(&mut table);
    arrays::register(&mut table);
    datetime::register(&mut table);
    encoding::register(&mut table);
    formatting::register(&mut table);
    json::register(&mut table);
    like::register(&mut table);
    math::register(&mut table);
    patterns::register(&mut table);
    printf::register(&mut table);
    strings::register(&mut table);
    trigonometry::register(&mut table);
    table
});
