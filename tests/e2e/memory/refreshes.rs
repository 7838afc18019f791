//! Streams and views under a small limit.

use super::within_limit;
use crate::support::{refreshes, start};

#[test]
fn change_capture_takes_many_keys_with_text_in_little_memory() {
    within_limit(128, |server| {
        let db = server.connect();
        db.run(
        "CREATE TABLE events AS SELECT n % 40000 AS id, n AS at, md5(n::text) AS s FROM generate_series(1, 60000) n;
         CREATE STREAMING TABLE latest;
         CREATE FLOW f AS AUTO CDC INTO latest FROM STREAM events KEYS (id) SEQUENCE BY at;
         REFRESH TABLE latest",
    );
        assert_eq!(db.row("SELECT count(*), min(at), bool_and(s = md5(at::text)) FROM latest"), "40000|20001|t");
    });
}

#[test]
fn a_stream_whose_batch_runs_out_of_memory_takes_smaller_ones() {
    within_limit(32, |server| {
        let db = server.connect();
        // A join without an equality holds its smaller side whole, and all the events together make 160 MB of it.
        db.run(
            "CREATE TABLE events (id int); CREATE TABLE sizes AS SELECT generate_series(0, 999) AS id;
             CREATE STREAMING TABLE s AS SELECT w.id, right(s, sizes.id % 2 + 1) AS tail
             FROM (SELECT id, repeat('x', 1000000) || id AS s FROM STREAM events) w
             JOIN sizes ON sizes.id BETWEEN w.id AND w.id + 0",
        );
        (0..16).for_each(|file| db.run(&format!("INSERT INTO events SELECT {file} * 10 + generate_series(0, 9)")));
        db.run("REFRESH TABLE s");
        assert_eq!(db.row("SELECT count(*), count(DISTINCT id), max(tail) FROM s"), "160|160|x9");
        assert!(db.rows("DESCRIBE HISTORY s").len() > 4);
    });
}

#[test]
fn a_small_change_that_reaches_many_rows_is_refreshed_in_full() {
    let (_server, db) = start();
    db.run(
        "CREATE TABLE facts AS SELECT id, greatest(id - 110000, 0) AS k FROM generate_series(1, 110999) id;
         CREATE TABLE names AS SELECT k, 'old' AS name FROM generate_series(0, 999) k;
         CREATE MATERIALIZED VIEW m AS SELECT name, count(*) FROM facts JOIN names USING (k) GROUP BY name;
         UPDATE names SET name = 'common' WHERE k = 0;
         REFRESH MATERIALIZED VIEW m",
    );
    assert_eq!(db.sorted("TABLE m"), ["common|110000", "old|999"]);
    assert!(refreshes(&db, "m", "technique, reason")[1].starts_with("FULL|its change reaches so many rows"));
}
