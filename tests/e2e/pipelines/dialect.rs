//! Stored text keeps its dialect. What the dialect means is in `conformance/scripts/spark`.

use crate::support::start;

#[test]
fn what_is_stored_means_the_same_to_a_reader_in_the_other_dialect() {
    let (mut server, db) = start();
    db.run("CREATE VIEW whole AS SELECT 7 / 2 AS n, (ARRAY[1, 2])[1] AS first");
    db.run(
        r#"SET sql_dialect = 'databricks';
           CREATE VIEW exact AS SELECT 7 / 2 AS n, array(1, 2)[1] AS second, "it\'s" AS s, whole.n AS inner_n FROM whole;
           CREATE FUNCTION half(x INT) RETURN x / 2;
           CREATE TABLE t (x INT, d STRING DEFAULT "d", g DOUBLE GENERATED ALWAYS AS (x / 2), CHECK (x / 2 <> 1));
           CREATE MATERIALIZED VIEW m (CONSTRAINT odd EXPECT (x / 2 = 1.5) ON VIOLATION DROP ROW) AS SELECT x, "m" AS s FROM t"#,
    );
    server.restart();
    let db = server.connect();
    assert_eq!(db.row("SELECT *, half(3) FROM exact"), "3.5|2|it's|3|1.5");
    assert_eq!(db.rows("INSERT INTO t (x) VALUES (3), (5) RETURNING *"), ["3|d|1.5", "5|d|2.5"]);
    db.run("REFRESH MATERIALIZED VIEW m");
    assert_eq!(db.row("SELECT * FROM m"), "3|m");
    db.run("PREPARE early AS SELECT 7 / 2; SET sql_dialect = 'databricks'");
    assert_eq!([db.row("EXECUTE early"), db.row("SELECT * FROM whole")], ["3", "3|1"]);
}

#[test]
fn paths_into_json_are_as_databricks_documents_them() {
    let (_server, db) = start();
    db.run(r#"CREATE TABLE t AS SELECT '{"Owner": "amy", "zip code": 9, "none": null, "store": {"books": [{"isbn": "a"}, {}]}}' AS raw"#);
    assert_eq!(
        db.row("SELECT raw:owner, raw:['owner'], raw:`zip code`::int + 1, raw:none, raw:store.books[0], raw:store.books[*].isbn FROM t"),
        r#"amy|NULL|10|NULL|{"isbn": "a"}|["a",null]"#
    );
}

#[test]
fn a_refresh_stores_values_and_applies_change_rules_in_the_dialect_of_their_definition() {
    let (_server, db) = start();
    db.run(
        "CREATE TABLE t AS SELECT i AS id, i::text AS spelled FROM generate_series(1, 3) i;
         CREATE PIPELINE p AS $$
           CREATE MATERIALIZED VIEW m (n INT) AS SELECT spelled FROM t;
           CREATE STREAMING TABLE s (n INT) AS SELECT spelled AS n FROM STREAM t;
           CREATE STREAMING TABLE kept;
           APPLY CHANGES INTO kept FROM STREAM t KEYS (id) APPLY AS DELETE WHEN id / 2 = 1 SEQUENCE BY spelled$$;
         REFRESH PIPELINE p",
    );
    assert_eq!(db.row("SELECT sum(n), (SELECT sum(n) FROM s) FROM m"), "6|6");
    assert_eq!(db.sorted("SELECT id FROM kept"), ["1", "3"]);
}
