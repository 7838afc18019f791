//! Statements that compete for memory.

use std::thread;

use lakewire_tests::disk::Disk;
use lakewire_tests::{eventually, serve};

use super::within_limit;
use crate::operating::metric;
use crate::support::open_with;

/// 20 MB, which a sort holds whole if it can.
const ROWS: &str = "SELECT id, repeat('x', 10000) || id AS s FROM generate_series(1, 2000) id";

#[test]
fn many_sorts_at_once_all_finish() {
    within_limit(64, |server| {
        let last = format!("SELECT id, right(s, 2) FROM ({ROWS} ORDER BY id DESC OFFSET 1999) q");
        thread::scope(|scope| {
            (0..24).for_each(|_| _ = scope.spawn(|| assert_eq!(server.connect().row(&last), "1|x1")))
        });
    });
}

#[test]
fn a_statement_that_cannot_spill_fails_alone_and_its_memory_goes_back() {
    within_limit(64, |server| {
        let (hog, db) = (server.connect(), server.connect());
        let values = "SELECT repeat('x', 100000) || id FROM generate_series(1, 100000) id";
        thread::scope(|scope| {
            let failing = scope.spawn(|| hog.fails(&format!("SELECT cardinality(ARRAY({values}))"), "53200"));
            while !failing.is_finished() {
                assert_eq!(db.number("SELECT count(DISTINCT id) FROM generate_series(1, 1000) id"), 1000);
            }
        });
        assert_eq!(hog.number("SELECT 1"), 1);
        eventually("its memory is free", || metric(server, "memory_bytes") < 32 << 20);
        eventually("the system has it back", || server.heap_memory().is_none_or(|bytes| bytes < 64 << 20));
    });
}

#[test]
fn clients_that_stop_reading_give_up_their_memory_and_keep_their_rows() {
    within_limit(192, |server| {
        let stalled = Vec::from_iter((0..14).map(|_| server.connect()));
        for db in &stalled {
            assert!(
                db.row(&format!("BEGIN; DECLARE c CURSOR FOR {ROWS} ORDER BY id DESC; FETCH c")).starts_with("2000|")
            );
        }
        eventually("some results are on disk", || metric(server, "memory_bytes") < 192 << 20);
        for db in &stalled {
            assert!(db.row("MOVE 1998 IN c; FETCH ALL FROM c").starts_with("1|"));
        }
    });
}

#[test]
fn a_spill_onto_a_full_disk_says_so() {
    let Some(disk) = Disk::new() else { return };
    let (_process, db) = open_with(disk.mount(serve(&disk.path().join("data")).args(["--memory-limit", "8MB"])));
    disk.fill_after(0);
    let groups = format!("SELECT count(*) FROM (SELECT DISTINCT s FROM ({ROWS}) r) d");
    let percentile = format!("SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY s) FROM ({ROWS}) r");
    for query in [format!("{ROWS} ORDER BY id DESC OFFSET 1999"), groups.clone(), percentile] {
        db.fails(&query, "53100");
    }
    disk.make_room();
    assert_eq!(db.number(&groups), 2000);
}
