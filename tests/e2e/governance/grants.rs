//! The privileges on tables and views.

use lakewire_tests::block_on;

use super::{in_gold, shop};
use crate::support::{NO_ROWS, assert_mentions, sqlstate};

#[test]
fn reading_takes_the_catalog_the_schema_and_the_table() {
    let (_server, db, ann) = shop();
    db.run("GRANT SELECT ON t TO ann");
    for (privilege, object) in [("USE CATALOG", "CATALOG shop"), ("USE SCHEMA", "SCHEMA gold"), ("SELECT", "TABLE t")] {
        db.run(&format!("REVOKE {privilege} ON {object} FROM ann"));
        assert_mentions(&ann.fails("SELECT a FROM shop.gold.t", "42501"), &[privilege]);
        db.run(&format!("GRANT {privilege} ON {object} TO ann"));
        assert_eq!(ann.row("SELECT a FROM shop.gold.t"), "1");
    }
}

#[test]
fn every_way_of_reading_is_checked() {
    let (_server, db, ann) = shop();
    db.run("CREATE TABLE mine (a int); GRANT SELECT, MODIFY ON mine TO ann");
    for sql in [
        "SELECT count(*) FROM t",
        "SELECT * FROM t WHERE false",
        "SELECT (SELECT a FROM t)",
        "SELECT * FROM mine WHERE EXISTS (SELECT FROM t WHERE t.a > mine.a LIMIT 1)",
        "WITH w AS (SELECT a FROM t) SELECT a FROM mine UNION SELECT a FROM w",
        "EXPLAIN SELECT * FROM t",
        "COPY t TO STDOUT",
        "DESCRIBE EXTENDED t",
        "SHOW TBLPROPERTIES t",
        "INSERT INTO mine SELECT a FROM t",
        "UPDATE mine SET a = t.a FROM t",
        "DELETE FROM mine USING t WHERE mine.a = t.a",
        "MERGE INTO mine USING t ON false WHEN NOT MATCHED THEN INSERT *",
        "CREATE TEMPORARY TABLE copied AS SELECT * FROM t",
        "CREATE TEMPORARY VIEW seen AS SELECT * FROM t; SELECT * FROM seen",
    ] {
        ann.fails(sql, "42501");
    }
    assert_eq!(ann.rows("SHOW TABLES"), ["gold|mine|f"]);
}

#[test]
fn writing_takes_modify() {
    let (_server, db, ann) = shop();
    let writes = [
        "INSERT INTO t VALUES (2)",
        "UPDATE t SET a = a + 1",
        "DELETE FROM t WHERE a = 2",
        "MERGE INTO t USING (SELECT 3 AS a) s ON t.a = s.a WHEN MATCHED THEN DELETE",
        "TRUNCATE t",
        "INSERT OVERWRITE t VALUES (9)",
    ];
    db.run("GRANT SELECT ON t TO ann");
    for sql in writes {
        assert_mentions(&ann.fails(sql, "42501"), &["MODIFY"]);
    }
    ann.fails("COPY t FROM STDIN", "42501");
    assert_eq!(db.row("SELECT a FROM t"), "1");

    db.run("GRANT MODIFY ON t TO ann");
    writes.into_iter().for_each(|sql| ann.run(sql));
    assert_eq!(db.row("SELECT a FROM t"), "9");

    // Without SELECT, a write must not be a way to read.
    db.run("REVOKE SELECT ON t FROM ann");
    ann.fails("UPDATE t SET a = a RETURNING a", "42501");
    ann.fails("DELETE FROM t WHERE a = 9", "42501");
}

#[test]
fn using_an_object_is_not_managing_it() {
    let (_server, db, ann) = shop();
    db.run("CREATE MATERIALIZED VIEW m AS SELECT a FROM t; GRANT SELECT, MODIFY ON SCHEMA gold TO ann");
    for sql in [
        "CREATE CATALOG hers",
        "CREATE SCHEMA hers",
        "CREATE TABLE hers (a int)",
        "CREATE VOLUME hers",
        "CREATE USER bob SUPERUSER",
        "DROP USER admin",
        "CREATE OR REPLACE TABLE t (a int)",
        "ALTER TABLE t RENAME TO u",
        "COMMENT ON TABLE t IS 'hers'",
        "DROP MATERIALIZED VIEW m",
        "DROP SCHEMA gold CASCADE",
        "REFRESH MATERIALIZED VIEW m",
        "REFRESH MATERIALIZED VIEW m ASYNC",
        "ALTER MATERIALIZED VIEW m ADD SCHEDULE EVERY 1 HOUR",
        "GRANT SELECT ON t TO PUBLIC",
    ] {
        ann.fails(sql, "42501");
    }
}

#[test]
fn a_reader_of_a_view_needs_nothing_on_its_tables() {
    let (_server, db, ann) = shop();
    db.run(
        "CREATE TABLE main.public.hidden AS SELECT 7 AS a; CREATE VIEW inner_view AS SELECT a FROM main.public.hidden;
         CREATE VIEW v AS SELECT a FROM inner_view; CREATE MATERIALIZED VIEW m AS SELECT a FROM inner_view;
         GRANT SELECT ON v, m TO ann",
    );
    assert_eq!(ann.row("SELECT * FROM v, m"), "7|7");
    ann.fails("SELECT * FROM v, inner_view", "42501");
    ann.fails("SELECT * FROM v, main.public.hidden", "42501");
}

#[test]
fn a_view_and_a_refresh_act_as_their_owner() {
    let (_server, db, ann) = shop();
    db.run("GRANT CREATE TABLE, CREATE MATERIALIZED VIEW ON SCHEMA gold TO ann; GRANT SELECT ON t TO ann");
    ann.run("CREATE VIEW v AS SELECT a FROM t; CREATE MATERIALIZED VIEW m AS SELECT a FROM t");
    assert_eq!(db.detail("m", "Owner"), "ann");
    db.run("REVOKE SELECT ON t FROM ann; INSERT INTO t VALUES (2)");
    ann.fails("SELECT * FROM v", "42501");
    db.fails("REFRESH MATERIALIZED VIEW m", "42501");
    assert_eq!(ann.row("SELECT a FROM m"), "1");
}

#[test]
fn a_grant_on_a_schema_reaches_later_tables_and_outlives_a_restart() {
    let (mut server, db, _) = shop();
    db.run("GRANT SELECT ON SCHEMA gold TO ann; CREATE TABLE later AS SELECT 2 AS a");
    db.run("REVOKE SELECT ON later FROM ann");
    server.restart();
    assert_eq!(in_gold(&server, "ann").row("SELECT * FROM t, later"), "1|2");
}

#[test]
fn a_revoke_reaches_prepared_statements_and_open_snapshots() {
    let (_server, db, ann) = shop();
    db.run("GRANT SELECT ON t TO ann");
    let prepared = block_on(ann.client().prepare("SELECT a FROM t")).unwrap();
    ann.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    block_on(ann.client().query_one(&prepared, &[])).unwrap();
    db.run("REVOKE SELECT ON t FROM ann");
    assert_eq!(sqlstate(&block_on(ann.client().query_one(&prepared, &[])).unwrap_err()), "42501");
}

#[test]
fn a_grant_counts_once_it_is_committed() {
    let (_server, db, ann) = shop();
    db.run("BEGIN; GRANT SELECT ON t TO ann");
    ann.fails("SELECT a FROM t", "42501");
    db.run("ROLLBACK");
    ann.fails("SELECT a FROM t", "42501");
}

#[test]
fn a_new_user_does_not_inherit_from_an_old_one_of_the_same_name() {
    let (server, db, _) = shop();
    db.run("GRANT SELECT ON t TO ann");
    db.run("DROP USER ann; CREATE USER ann PASSWORD 'secret'; GRANT USE CATALOG, USE SCHEMA ON CATALOG shop TO ann");
    in_gold(&server, "ann").fails("SELECT a FROM t", "42501");
}

#[test]
fn the_record_of_refreshes_hides_what_a_user_cannot_see() {
    let (_server, db, ann) = shop();
    db.run("CREATE MATERIALIZED VIEW m AS SELECT a FROM t");
    match ann.try_rows("SELECT * FROM system.pipelines.refreshes") {
        Ok(rows) => assert_eq!(rows, NO_ROWS),
        Err(error) => assert_eq!(sqlstate(&error), "42501"),
    }
}

#[test]
fn a_grant_that_makes_no_sense_is_refused() {
    let (_server, db, _) = shop();
    assert_mentions(&db.fails("GRANT SELECT ON t TO nobody", "42704"), &["nobody"]);
    db.fails("GRANT SELECT ON missing TO ann", "42P01");
    assert_mentions(&db.fails("GRANT USE CATALOG ON TABLE t TO ann", "0LP01"), &["USE CATALOG"]);
}
