//! Statements that are long, or whose parts would multiply.

use lakewire_tests::{Connection, Folder, Server};

use crate::support::{assert_mentions, like_postgres, start, stream_files};

#[test]
fn long_statements_are_planned_without_multiplying() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT nullif(n, 3) AS id FROM generate_series(1, 2000) n");
        // PostgreSQL would multiply the copies too.
        let fence = if db.row("SELECT version()").contains("Lakewire") { "" } else { "MATERIALIZED" };
        let step =
            |n| format!("c{n} AS {fence} (SELECT CASE WHEN id > 50 THEN id ELSE id + 1 END AS id FROM c{})", n - 1);
        let steps = Vec::from_iter((1..=40).map(step)).join(", ");
        assert_eq!(db.row(&format!("WITH c0 AS (TABLE t), {steps} SELECT id FROM c40 WHERE id < 42")), "41");

        let numbers = Vec::from_iter((0..800).map(|n| format!("SELECT {}", n / 2))).join(" UNION ");
        let more = "UNION ALL SELECT 1 UNION SELECT 0.5 UNION ALL SELECT 2";
        assert_eq!(db.row(&format!("SELECT count(*), sum(n) FROM ({numbers} {more}) q (n)")), "402|79802.5");

        let list = Vec::from_iter((1..=1000).map(|n| n.to_string())).join(",");
        for (array, count) in [(format!("{{{list}}}"), 1000), (format!("{{{list},NULL}}"), 0), ("{}".into(), 2000)] {
            assert_eq!(db.number(&format!("SELECT count(*) FROM t WHERE id <> ALL ('{array}'::int[])")), count);
        }
    });
}

#[test]
fn not_in_a_large_table_is_a_join_that_minds_nulls() {
    let server = Server::start_with(&["--parallel-rows", "1"]);
    let db = server.connect();
    db.run("CREATE TABLE t AS SELECT n, md5(nullif(n, 3)::text) AS s FROM generate_series(1, 9) n");
    let query = |condition: &str| format!("SELECT n FROM t WHERE s NOT IN (SELECT s FROM t WHERE {condition})");
    assert!(db.rows(&format!("EXPLAIN {}", query("n > 4"))).concat().contains("Anti"));
    for (condition, rows) in [("n > 4", "124"), ("n > 2", ""), ("n > 9", "123456789")] {
        assert_eq!(db.sorted(&query(condition)).concat(), rows, "{condition}");
    }
    let shielded = "n NOT IN (SELECT n FROM t WHERE n < 2) AND 8 / (n - 1) NOT IN (SELECT n FROM t WHERE n < 3)";
    assert_eq!(db.sorted(&format!("SELECT n FROM t WHERE {shielded}")).concat(), "23");
}

#[test]
fn a_set_in_the_select_list_gives_its_first_rows_without_making_the_rest() {
    let (_server, db) = start();
    assert_eq!(db.rows("SELECT 2 * generate_series(1, 5000000000) LIMIT 2"), ["2", "4"]);
}

#[test]
fn an_object_whose_keys_are_data_is_refused_until_it_is_declared_a_map() {
    let ((_server, db), folder) = (start(), Folder::new());
    let line = |id| format!("{{\"id\": {id}, \"scores\": {{\"user{id}\": {id}}}}}\n");
    folder.write("a.json", String::from_iter((1..=20_000).map(line)));
    assert_mentions(&db.fails(&stream_files("s", &folder, "json"), "54011"), &["a.json", "scores", "MAP<"]);
    db.run(&stream_files("s", &folder, "json', schemaHints => 'scores MAP<STRING, INT>"));
    assert_eq!(db.row("SELECT count(*), sum(scores['user' || id]) FROM s"), "20000|200010000");
}

#[test]
fn in_over_a_large_table_is_a_join_wherever_it_stands() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE TABLE t AS SELECT n, nullif(n, 3) AS m FROM generate_series(1, 100001) n");
        let verdicts =
            |condition: &str| format!("SELECT m IN (SELECT m FROM t WHERE {condition}) FROM t WHERE n < 5 ORDER BY n");
        for (condition, rows) in [("n > 3", "f f NULL t"), ("n > 1", "NULL t NULL t"), ("n < 0", "f f f f")] {
            assert_eq!(db.rows(&verdicts(condition)).join(" "), rows, "{condition}");
        }
        assert_eq!(db.number("SELECT count(CASE WHEN n < 0 THEN m IN (SELECT 6 / (n - 2) FROM t) END) FROM t"), 0);
        assert_eq!(
            db.row("SELECT CASE WHEN n < 0 THEN m IN (SELECT 6 / (n - 2) FROM t) END FROM t WHERE n = 1"),
            "NULL"
        );
        let is_ours = db.row("SELECT version()").contains("Lakewire");
        assert!(!is_ours || db.rows(&format!("EXPLAIN {}", verdicts("n > 3"))).concat().contains("Mark"));
    });
}

#[test]
fn an_array_for_each_table_of_the_catalog_is_one_join() {
    let (_server, db) = start();
    db.run("CREATE TABLE a (x int, y int); CREATE TABLE b (z int)");
    let columns = "SELECT attname || '!' FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attname < 'z'";
    let query = format!("SELECT relname, ARRAY({columns}) FROM pg_class c WHERE relname IN ('a', 'b')");
    assert_eq!(db.sorted(&query), ["a|{x!,y!}", "b|{}"]);
    assert!(!db.rows(&format!("EXPLAIN {query}")).concat().contains("array_subquery"));
}

#[test]
fn a_timeout_stops_parsing_and_binding_before_they_find_a_fault() {
    let (_server, db) = start();
    db.run("SET statement_timeout = 1");
    db.fails(&format!("{} and no more", "SELECT 1 + 1; ".repeat(100_000)), "57014");
    // It is parsed at once, and each view doubles what there is to bind.
    db.run("SET statement_timeout = 0; CREATE VIEW v0 AS SELECT 1 AS n");
    (1..=9).for_each(|level| db.run(&format!("CREATE VIEW v{level} AS TABLE v{0} UNION ALL TABLE v{0}", level - 1)));
    db.run("SET statement_timeout = 2");
    db.fails("SELECT n, missing FROM v9", "57014");
}

#[test]
fn a_value_or_a_set_past_its_limit_is_refused() {
    let server = Server::start_with(&["--max-value-size", "1MB"]);
    let db = server.connect();
    assert_eq!(db.number("SELECT length(repeat('x', 1000000))"), 1_000_000);
    assert_mentions(&db.fails("SELECT repeat('x', 1100000)", "54000"), &["--max-value-size"]);
    db.fails("SELECT generate_series(1, 70000) FROM (VALUES (1), (2)) v", "54000");
    assert_eq!(db.number("SELECT count(*) FROM generate_series(1, 70000)"), 70_000);
}
