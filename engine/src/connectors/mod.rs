//! From outside bytes to batches, and back. A connector is given a path or a broker, options and a place to report.
//! It knows no transaction.

pub(crate) mod client;
pub(crate) mod delimited;
pub(crate) mod files;
pub(crate) mod kafka;
