//! Checks that a server gives PostgreSQL's answers: by [`script`]s whose results were recorded from PostgreSQL, and by
//! a [`generator`] of queries that asks both. The README is the manual.

mod answer;
mod compare;
pub mod generator;
pub mod script;
mod server;
mod wire;

pub use server::Server;
pub use wire::Protocol;

/// An error here means that the suite could not run. A wrong answer is not one: it goes in a report.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
