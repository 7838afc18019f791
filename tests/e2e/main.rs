//! End-to-end tests: each starts its own server, and reaches it only through its socket, its files and its signals.
//!
//! They are one binary, since linking is most of the cost of a build. Plain SQL is tested in `conformance/`.

mod arrangement;
mod backup;
mod bad_input;
mod change_capture;
mod concurrency;
mod copy;
mod delta;
mod dml;
mod expectations;
mod file_forms;
mod file_options;
mod flights;
mod flows;
mod governance;
mod histories;
mod history;
mod incremental;
mod kafka;
mod limits;
mod login;
mod maintenance;
mod misfits;
mod newcomer;
mod object_stores;
mod objects;
mod pipelines;
mod protocol;
mod read_files;
mod recovery;
mod refresh;
mod replace;
mod rescue;
mod schedules;
mod server;
mod sinks;
mod spellings;
mod stream_aggregates;
mod streaming;
mod support;
mod table_streams;
mod tls;
mod tpch;
mod transactions;
