//! Event logs.

use lakewire_tests::{Connection, Server, eventually};

use super::layered;
use crate::support::{NO_ROWS, refreshes, start};

#[test]
fn the_log_answers_the_queries_written_for_databricks() {
    let (_server, db, _landing) = layered("");
    db.run("REFRESH PIPELINE p");
    db.run("SET sql_dialect = 'databricks'; CREATE VIEW log AS SELECT * FROM event_log(TABLE(gold))");
    let quality = "
        SELECT e.dataset, e.name, sum(e.passed_records), sum(e.failed_records)
        FROM (SELECT explode(from_json(details:flow_progress:data_quality:expectations,
                  \"array<struct<name: string, dataset: string, passed_records: int, failed_records: int>>\")) AS e
              FROM log WHERE event_type = 'flow_progress'
               AND origin.update_id = (SELECT origin.update_id FROM log WHERE event_type = 'create_update' ORDER BY timestamp DESC LIMIT 1))
        GROUP BY ALL";
    assert_eq!(db.row(quality), "main.public.silver|small|2|1");
    assert_eq!(
        db.row(
            "SELECT details:flow_definition.input_datasets[*].name FROM log
             WHERE details:flow_definition.output_dataset = 'main.public.gold'"
        ),
        r#"["main.public.silver"]"#
    );
    assert_eq!(
        db.rows("SELECT details:flow_progress.status FROM log WHERE origin.flow_name LIKE '%gold' AND event_type = 'flow_progress' ORDER BY timestamp"),
        ["QUEUED", "RUNNING", "COMPLETED"]
    );
    assert_eq!(db.row("SELECT count(*) = count(DISTINCT id), count(DISTINCT origin.update_id) FROM log"), "t|1");
    assert_eq!(db.number("SELECT count(*) FROM system.pipelines.refreshes WHERE pipeline = 'p' AND update_id IN (SELECT origin.update_id FROM log)"), 3);
}

#[test]
fn a_standalone_dataset_has_a_log_for_its_owner_alone() {
    let (server, db) = start();
    db.run("CREATE TABLE t AS SELECT 1 AS x");
    db.run("CREATE MATERIALIZED VIEW m AS SELECT 1 / x AS y FROM t");
    db.run("REFRESH MATERIALIZED VIEW m");
    db.run("UPDATE t SET x = 0");
    db.fails("REFRESH MATERIALIZED VIEW m", "22012");
    db.run("CREATE VIEW log AS SELECT * FROM event_log(TABLE(m))");
    let told = |path: &str| {
        db.rows(&format!("SELECT details:{path} FROM log WHERE details:{path} <> 'RUNNING' ORDER BY timestamp"))
    };
    assert_eq!(told("update_progress.state"), ["COMPLETED", "COMPLETED", "FAILED"]);
    assert_eq!(
        told("planning_information.technique_information[0].maintenance_type"),
        ["MAINTENANCE_TYPE_COMPLETE_RECOMPUTE", "MAINTENANCE_TYPE_NO_OP"]
    );
    db.run("CREATE USER ann PASSWORD 'a'; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann");
    Connection::open(&server.url_for("ann", "a", "main")).fails("SELECT * FROM log", "42501");
    db.fails("SELECT * FROM event_log(TABLE(t))", "42809");
}

#[test]
fn old_events_go_but_a_dataset_keeps_its_latest_refresh() {
    let mut server = Server::start_with(&["--event-retention", "1 second"]);
    let db = server.connect();
    db.run("CREATE MATERIALIZED VIEW m AS SELECT 1 AS x");
    db.run("REFRESH MATERIALIZED VIEW m");
    eventually("they are past their time", || db.rows("SELECT id FROM event_log(TABLE(m))") == NO_ROWS);
    server.restart();
    let db = server.connect();
    eventually("they are removed", || refreshes(&db, "m", "trigger") == ["MANUAL"]);
}
