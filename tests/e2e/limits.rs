//! Each limit refuses what is over it, and nothing else.

use std::io::Read;
use std::net::TcpStream;

use lakewire_tests::{Connection, Server, eventually};

use crate::support::sqlstate;

#[test]
fn sorts_and_aggregates_spill_and_what_cannot_fails_alone() {
    // Each core holds a few batches whatever the limit is. The rows take half as much again as the limit.
    let cores = std::thread::available_parallelism().unwrap().get();
    let (server, rows) = (Server::start_with(&["--memory-limit", &format!("{}MB", 32 * cores)]), 160_000 * cores);
    let db = server.connect();
    db.run(&format!("CREATE TABLE wide AS SELECT i, lpad(i::text, 300, '0') AS pad FROM generate_series(1, {rows}) i"));
    assert_eq!(
        db.row("SELECT count(*), sum(n) FROM (SELECT pad, count(*) AS n FROM wide GROUP BY pad) g"),
        format!("{rows}|{rows}")
    );
    assert_eq!(db.rows(&format!("SELECT i FROM wide ORDER BY pad DESC OFFSET {}", rows - 1)), ["1"]);
    db.fails("SELECT count(*) FROM wide a JOIN wide b USING (pad)", "53200");
    assert_eq!(db.row("SELECT count(*) FROM wide"), rows.to_string());
}

#[test]
fn a_full_server_refuses_a_login_until_someone_leaves() {
    let server = Server::start_with(&["--max-connections", "2"]);
    let (first, _second) = (server.connect(), server.connect());
    assert_eq!(sqlstate(&Connection::try_open(&server.url()).err().unwrap()), "53300");
    drop(first);
    eventually("there is room", || Connection::try_open(&server.url()).is_ok());
}

#[test]
fn a_silent_client_loses_its_transaction_and_its_locks() {
    let server = Server::start_with(&["--idle-in-transaction-timeout", "1 second"]);
    let (silent, patient, idle, db) = (server.connect(), server.connect(), server.connect(), server.connect());
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    patient.run("SET idle_in_transaction_session_timeout = 0; BEGIN");
    silent.run("BEGIN; UPDATE t SET a = 2");
    db.run("UPDATE t SET a = a + 10");
    assert!(silent.try_rows("COMMIT").is_err());
    assert_eq!([patient.row("TABLE t"), idle.row("TABLE t")], ["11", "11"]);
}

#[test]
fn a_stranger_has_only_so_long_and_a_message_only_so_many_bytes() {
    let server = Server::start_with(&["--login-timeout", "3 seconds", "--max-message-size", "1kB"]);
    let (db, mut said) = (server.connect(), Vec::new());
    TcpStream::connect(server.address()).unwrap().read_to_end(&mut said).unwrap();
    assert!(String::from_utf8_lossy(&said).contains("57014"));
    db.run(&format!("SELECT '{}'", "x".repeat(900)));
    assert!(db.try_rows(&format!("SELECT '{}'", "x".repeat(1100))).is_err());
}
