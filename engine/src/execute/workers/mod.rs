//! Running large queries on other machines, by `datafusion-distributed`.
//!
//! The server finds the largest parts of a plan that need nothing of its own, and `spread`s each over the workers of its `pool`
//! that answer. The library cuts a part into stages and sends them by our `codec`, through our `channel`s, to each worker's
//! `service`. Workers only read.

mod blame;
mod channel;
mod codec;
mod pool;
mod run;
mod service;
mod spread;

pub use channel::Cluster;
pub use pool::WorkerAddress;
pub(crate) use pool::Workers;
pub(crate) use run::SpreadExec;
pub use service::{WorkerConfig, serve_worker};

/// The header that lists the functions of a query.
const KERNELS: &str = "lakewire-kernels";
const KERNELS_BYTES: usize = 1 << 20;
/// A server uses only workers of its own version.
const VERSION: &str = env!("CARGO_PKG_VERSION");
