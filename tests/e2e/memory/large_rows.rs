//! Rows that are wide, or that share one key.

use super::{assert_spills, beside_postgres, within_limit};

#[test]
fn rows_that_a_function_makes_wide_go_in_short_batches() {
    within_limit(32, |server| {
        let db = server.connect();
        // A full batch of these would take 600 MB.
        let wide = "(SELECT id, repeat((id % 10)::text, 200000) AS s FROM generate_series(1, 3000) id) wide";
        assert_eq!(db.number(&format!("SELECT sum(octet_length(s)) FROM {wide}")), 600_000_000);
        let sorted = format!("SELECT id, s FROM {wide} WHERE random() < 2 ORDER BY id DESC OFFSET 2999");
        assert_eq!(db.row(&format!("SELECT id, right(s, 3) FROM ({sorted}) last")), "1|111");
        let shifted = format!("SELECT s, lag(s) OVER (ORDER BY id) AS before FROM {wide}");
        assert_eq!(db.number(&format!("SELECT sum(octet_length(before)) FROM ({shifted}) q")), 599_800_000);
    });
}

#[test]
fn a_table_of_wide_rows_is_written_in_short_row_groups() {
    within_limit(32, |server| {
        let db = server.connect();
        // One value takes next to nothing in the file, and 600 MB once each row has its own.
        db.run("CREATE TABLE t AS SELECT id, repeat('x', 200000 + id / 9999) AS s FROM generate_series(1, 3000) id");
        let sorted = "SELECT id, s FROM t ORDER BY id DESC OFFSET 2999";
        assert_eq!(db.row(&format!("SELECT id, octet_length(s) FROM ({sorted}) last")), "1|200000");
    });
}

#[test]
fn a_join_takes_one_key_that_outgrows_memory_on_either_side() {
    beside_postgres(8, |db, postgres| {
        for (table, common) in [("a", 1), ("b", 2)] {
            let key = format!("CASE id % 4 WHEN 0 THEN NULL WHEN 1 THEN id / 4 ELSE {common} END");
            let create = format!(
                "CREATE TABLE {table} AS SELECT id, {key} AS k, repeat('x', 2000) || id AS s FROM generate_series(1, 10000) id"
            );
            [db, postgres].iter().for_each(|db| db.run(&create));
        }
        let joined = |kind| {
            format!(
                "SELECT count(*), sum(a.id), sum(b.id), max(right(a.s, 9)), max(right(b.s, 9)) FROM a {kind} JOIN b USING (k)"
            )
        };
        let unmatched =
            "SELECT count(*), max(right(s, 9)) FROM a WHERE NOT EXISTS (SELECT FROM b WHERE a.k = b.k AND a.s < b.s)";
        for query in [joined("FULL"), joined("LEFT"), unmatched.into()] {
            assert_eq!(db.row(&query), postgres.row(&query), "{query}");
        }
        assert_spills(db, "Join", &joined("INNER"));
    });
}

#[test]
fn returned_and_fetched_rows_that_outgrow_memory_come_whole_and_in_order() {
    within_limit(8, |server| {
        let db = server.connect();
        let rows = "SELECT id, repeat('x', 1000) FROM generate_series(1, 5000) id";
        let expected = db.rows(rows);
        db.run("CREATE TABLE t (id int, s text); BEGIN");
        assert!(db.rows(&format!("INSERT INTO t {rows} RETURNING *")) == expected);
        db.run("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM t ORDER BY id; DELETE FROM t; COMMIT");
        assert!(db.rows("FETCH ALL FROM c") == expected);
    });
}

#[test]
fn an_array_beside_its_own_elements_is_not_copied_for_all_of_them_at_once() {
    within_limit(32, |server| {
        let array = "(SELECT array_agg(n::int8) AS a FROM generate_series(1, 10000) n) x";
        let query = format!(
            "SELECT count(*), sum(a.n * i), max(cardinality(ARRAY[b])) FROM {array}, unnest(a, a[1:2]) WITH ORDINALITY a (n, b, i)"
        );
        assert_eq!(server.connect().row(&query), "10000|333383335000|1");
        let beside = format!("SELECT count(*), count(a) FROM (SELECT a, unnest(a) FROM {array}) q");
        assert_eq!(server.connect().row(&beside), "10000|10000");
    });
}

#[test]
fn wide_rows_go_through_copy_a_limit_a_running_window_and_a_late_start() {
    within_limit(16, |server| {
        let db = server.connect();
        db.run("CREATE TABLE t (id int, s text)");
        let line = |id| format!("{id}\t{}\n", "x".repeat(100_000));
        assert_eq!(db.copy_in("COPY t FROM STDIN", (0..250).map(line)).unwrap(), 250);
        assert_eq!(db.row("SELECT id, octet_length(s) FROM (TABLE t ORDER BY id LIMIT 1 OFFSET 240) q"), "240|100000");
        db.run("OPTIMIZE t ZORDER BY (id)");

        let running = "SELECT string_agg(repeat('x', 1000), '') OVER (ORDER BY n) AS s FROM generate_series(1, 900) n";
        assert_eq!(db.number(&format!("SELECT sum(octet_length(s)) FROM ({running}) q")), 450 * 901 * 1000);

        let late = "SELECT n, repeat('x', CASE WHEN n > 2048 THEN 30000 ELSE 1 END) FROM generate_series(1, 2200) n";
        assert_eq!(db.changed(&format!("INSERT INTO t {late}")), 2200);
        assert_eq!(db.row("SELECT count(*), count(DISTINCT id) FROM t"), "2450|2201");
    });
}
