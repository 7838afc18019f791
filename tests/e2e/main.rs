//! End-to-end tests: each starts its own server, and reaches it only through its socket, its files and its signals.
//!
//! They are one binary, since linking is most of the cost of a build. Plain SQL is tested in `conformance/`.

mod bad_input;
mod concurrency;
mod copy;
mod delta;
mod dml;
mod flights;
mod grants;
mod histories;
mod login;
mod misfits;
mod newcomer;
mod objects;
mod protocol;
mod read_files;
mod recovery;
mod refresh;
mod replace;
mod schedules;
mod server;
mod spellings;
mod streaming;
mod support;
mod tls;
mod tpch;
mod transactions;
