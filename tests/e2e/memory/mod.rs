//! The memory limit bounds the process: work spills, goes in pieces or waits, and what cannot fails alone.

mod aggregates;
mod crowds;
mod generated;
mod large_rows;
mod refreshes;
mod statements;

use lakewire_tests::tools::Oracle;
use lakewire_tests::{Connection, Server};

/// Runs work under a limit, and checks that the process stays within a quarter more, and 256 MB.
fn within_limit(megabytes: usize, work: impl FnOnce(&Server)) {
    let limit = format!("{megabytes}MB");
    let server =
        Server::start_with(&["--memory-limit", &limit, "--parallel-rows", "1", "--http-listen", "127.0.0.1:0"]);
    // A test build has several times the code of a release.
    let idle = server.peak_memory();
    work(&server);
    if let Some((idle, peak)) = idle.zip(server.peak_memory()) {
        let grown = (peak - idle) >> 20;
        assert!(grown <= megabytes * 5 / 4 + 256, "it grew by {grown} MB");
    }
}

fn beside_postgres(megabytes: usize, work: impl FnOnce(&Connection, &Connection)) {
    let Some(oracle) = Oracle::create() else { return };
    within_limit(megabytes, |server| work(&server.connect(), &oracle.connect()));
}

#[track_caller]
fn assert_spills(db: &Connection, operator: &str, query: &str) {
    let plan = db.rows(&format!("EXPLAIN ANALYZE {query}"));
    let has_spilled = |line: &String| line.contains("spill_count=") && !line.contains("spill_count=0");
    assert!(plan.iter().any(|line| line.contains(operator) && has_spilled(line)), "{plan:#?}");
}
