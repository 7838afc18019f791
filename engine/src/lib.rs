//! The engine: sessions, transactions, Delta storage, sources and refreshes.
//!
//! The life of a statement:
//!
//! 1. A [`Session`] parses it, and binds it to the catalog as its `transaction` sees it.
//! 2. The transaction takes the statement's locks, and the privileges are checked against the latest grants.
//! 3. `execute` turns the plan's leaves into scans of `storage` or of outside `files`, and streams the result.
//! 4. Whatever it changes is staged in the transaction. The committer makes that durable in SQLite, and the outbox
//!    then publishes it to each table's Delta log.
//!
//! A `refresh` is one more writer on that path, and the `scheduler` and `pipelines` start refreshes.
//! The engine has a runtime of its own, so no query can starve the
//! sockets. A statement's logic is plain blocking code on that runtime's blocking threads.

mod activity;
mod attached;
mod audit;
mod backup;
mod cancel;
mod cells;
mod cloud;
mod copy;
mod core;
mod delimited;
mod engine;
mod events;
mod execute;
mod faults;
mod files;
mod history;
mod kafka;
mod legacy_calendar;
mod maintenance;
mod memory;
mod metrics;
mod notices;
mod pipelines;
mod plans;
mod progress;
mod refresh;
mod rewrite;
mod rows;
mod scheduler;
mod secret_key;
mod session;
mod settings;
mod sinks;
mod storage;
mod threads;
mod transaction;

pub use backup::{Backup, back_up};
pub use cancel::Canceller;
pub use cells::{Batch, Cells, Format};
pub use copy::{CopyChunk, CopyIn, CopyOut};
pub use engine::{Config, Engine};
pub use execute::{Cluster, WorkerAddress, WorkerConfig, serve_worker};
pub use lakewire_catalog::Verifier;
pub use lakewire_planner::{Column, Parameters};
pub use rows::{RowStream, Rows, Tag};
pub use session::{CursorCommand, Outcome, Prepared, Session, Statement, Status};

pub use self::core::Clock;
