//! From a parsed statement to a checked plan.
//!
//! The life of a query:
//!
//! 1. [`bind()`] resolves its names in one catalog [`Root`](lakewire_catalog::Root), gives every expression its
//!    PostgreSQL type, and builds a DataFusion plan in which every cast is explicit. Views are bound in place.
//! 2. On the way it notes each privilege that the statement needs, and each lock. The plan stays sealed in a
//!    [`Bound`] until [`Bound::authorize`] has checked those privileges.
//! 3. The engine lets a materialized view stand in for parts of the plan by its [`Summary`], optimizes the plan with
//!    [`optimize::optimize`], and turns each [`Source`] leaf into a scan.
//! 4. As it runs, the `kernels` apply PostgreSQL's functions to Arrow [`columns`].
//!
//! A materialized view is refreshed by the [`incremental`] rules where it can be.
//!
//! The planner does no I/O. What it cannot know it asks of a [`Host`] while binding, or a [`Runtime`] while running.

mod bind;
pub mod columns;
mod error;
pub mod incremental;
mod kernels;
pub mod optimize;
mod options;
mod plan;
mod rewrite;
pub mod system;

pub use bind::pipeline::{Declaration, Graph, Outline, bind_declaration, bind_foreign_keys, bind_setup, validate};
pub use bind::{
    FileColumns, Guard, absolute_location, bind, bind_arguments, bind_flow, bind_recompute, bind_recompute_in_full,
};
pub use error::{IntoDataFusion, IntoSql, sql_error};
pub use kernels::Meters;
pub use options::files::*;
pub use options::kafka::{KafkaPosition, KafkaRead, Subscription};
pub use plan::*;
pub use rewrite::Summary;
