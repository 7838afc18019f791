//! The audit log, and lineage.

use lakewire_tests::{Connection, Folder, Server, block_on, eventually};

use super::{in_gold, shop};
use crate::support::ids;

fn events(db: &Connection, condition: &str) -> Vec<String> {
    db.rows(&format!(
        "SELECT event_type, action_name, user_name, object_name, sqlstate FROM system.access.audit WHERE {condition} ORDER BY event_id"
    ))
}

#[test]
fn logins_changes_and_denials_are_recorded_and_outlive_a_kill() {
    let (mut server, db, ann) = shop();
    let last = db.number("SELECT max(event_id) FROM system.access.audit");
    for user in ["ann", "nobody"] {
        Connection::try_open(&server.url_for(user, "wrong", "shop")).err().unwrap();
    }
    ann.fails("SELECT 1; SELECT a FROM t", "42501");
    block_on(ann.client().prepare("DELETE FROM t WHERE a = $1")).unwrap_err();
    ann.run("CREATE TEMPORARY TABLE own (a int)");
    db.run("BEGIN; DROP TABLE t; ROLLBACK; INSERT INTO t VALUES (2)");
    db.run("CREATE TABLE u AS TABLE t; GRANT SELECT ON t, u TO ann; DROP TABLE u");
    server.kill();
    server.restart();

    let (db, ann) = (server.connect(), in_gold(&server, "ann"));
    assert_eq!(
        events(&db, &format!("event_id > {last}")),
        [
            "LOGIN|LOGIN|ann|NULL|28P01",
            "LOGIN|LOGIN|nobody|NULL|28P01",
            "DENIAL|SELECT|ann|shop.gold.t|42501",
            "DENIAL|DELETE|ann|shop.gold.t|42501",
            "DDL|CREATE TABLE|admin|shop.gold.u|NULL",
            "GRANT|GRANT|admin|shop.gold.t, shop.gold.u|NULL",
            "DDL|DROP TABLE|admin|shop.gold.u|NULL",
            "LOGIN|LOGIN|admin|NULL|NULL",
            "LOGIN|LOGIN|ann|NULL|NULL",
        ]
    );
    let denial = "SELECT statement, source_ip_address FROM system.access.audit WHERE action_name = 'SELECT'";
    assert_eq!(ann.row(denial), "SELECT a FROM t|127.0.0.1");
    let users = "SELECT DISTINCT user_name FROM system.access.audit";
    assert_eq!(ann.rows(users), ["ann"]);
    db.run("GRANT READ METADATA ON METASTORE TO ann");
    assert_eq!(ann.sorted(users), ["admin", "ann", "nobody"]);
}

#[test]
fn a_scheduled_refresh_fails_once_its_owner_loses_access() {
    let (_server, db, ann) = shop();
    db.run("GRANT SELECT, CREATE MATERIALIZED VIEW ON SCHEMA gold TO ann");
    ann.run("CREATE MATERIALIZED VIEW m SCHEDULE EVERY 1 SECOND AS SELECT a FROM t");
    db.run("REVOKE SELECT ON SCHEMA gold FROM ann; INSERT INTO t VALUES (2)");
    eventually("a refresh is denied", || !events(&db, "event_type = 'DENIAL'").is_empty());
    assert_eq!(events(&db, "event_type = 'DENIAL'")[0], "DENIAL|REFRESH|ann|shop.gold.t, shop.gold.m|42501");
    assert_eq!(ann.rows("SELECT a FROM m"), ["1"]);
}

#[test]
fn events_past_their_time_are_removed() {
    let server = Server::start_with(&["--audit-retention", "2 seconds"]);
    let db = server.connect();
    eventually("the login is forgotten", || events(&db, "true").is_empty());
}

#[test]
fn lineage_leads_from_files_to_sinks_as_far_as_the_user_can_see() {
    let ((_server, db, ann), landing) = (shop(), Folder::new());
    landing.write("a.json", ids([1]));
    db.run(&format!(
        "CREATE EXTERNAL VOLUME files LOCATION '{landing}'; CREATE FUNCTION top() RETURN (SELECT max(a) FROM t);
         CREATE STREAMING TABLE bronze AS SELECT id FROM STREAM read_files('/Volumes/shop/gold/files');
         CREATE VIEW silver AS SELECT id + top() AS id FROM bronze; CREATE TABLE draft AS TABLE silver;
         ALTER TABLE draft RENAME TO report; INSERT INTO report SELECT a FROM t; GRANT SELECT ON silver, report TO ann"
    ));
    db.run("CREATE SINK out USING DELTA OPTIONS (tableName 'sent') AS SELECT * FROM STREAM bronze");
    let edges = "SELECT coalesce(source_table_name, source_path), source_type, target_table_name, entity_type FROM system.access.table_lineage";
    assert_eq!(
        db.sorted(edges),
        [
            "/Volumes/shop/gold/files|PATH|bronze|FLOW",
            "bronze|STREAMING_TABLE|out|FLOW",
            "bronze|STREAMING_TABLE|silver|DEFINITION",
            "out|SINK|sent|SINK",
            "silver|VIEW|report|STATEMENT",
            "t|TABLE|report|STATEMENT",
            "t|TABLE|silver|DEFINITION",
        ]
    );
    assert_eq!(ann.rows(edges), ["silver|VIEW|report|STATEMENT"]);
}
