//! What Lakewire knows about its objects: names, definitions, dependencies, grants, table versions and progress.
//!
//! The small part lives in memory as an immutable [`Root`], which a list of [`Change`]s turns into the next one.
//! The [`Store`] keeps all of it in SQLite, with the parts that grow: data files, files read and past refreshes.

mod access;
mod dataset;
mod object;
mod password;
mod progress;
mod root;
pub mod schedule;
mod store;

pub use access::{Grant, Need, Privilege, Right};
pub use dataset::*;
pub use object::*;
pub use password::Verifier;
pub use progress::*;
pub use root::{Change, Root};
pub use store::*;
