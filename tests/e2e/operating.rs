//! What an operator sees: the log, the health check and the metrics.

use std::net::TcpStream;

use lakewire_tests::{Server, block_on};
use serde_json::Value;

use crate::support::sqlstate;

pub fn get(server: &Server, path: &str) -> (u16, String) {
    block_on(async {
        let answer = reqwest::Client::builder().no_proxy().build()?.get(server.http_url() + path).send().await?;
        Ok::<_, reqwest::Error>((answer.status().as_u16(), answer.text().await?))
    })
    .unwrap()
}

pub fn metric(server: &Server, name: &str) -> u64 {
    get(server, "/metrics")
        .1
        .lines()
        .find_map(|line| line.strip_prefix(&format!("lakewire_{name} "))?.parse().ok())
        .unwrap()
}

#[test]
fn health_and_metrics_are_served_and_name_nothing() {
    let mut server = Server::start_with(&["--http-listen", "127.0.0.1:0"]);
    let (db, _silent) =
        (server.connect(), TcpStream::connect(server.http_url().trim_start_matches("http://")).unwrap());
    db.run("CREATE MATERIALIZED VIEW secret AS SELECT * FROM generate_series(1, 3)");
    db.fails("SELECT 1 / 0", "22012");
    assert_eq!((get(&server, "/healthz"), get(&server, "/nothing").0), ((200, "ok\n".into()), 404));
    let (_, metrics) = get(&server, "/metrics");
    for line in [
        "lakewire_statements_total 2",
        "lakewire_errors_total{sqlstate=\"22012\"} 1",
        "lakewire_refreshed_rows_total 3",
        "lakewire_refresh_seconds_count 1",
        "lakewire_sessions 1",
        "# EOF",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains("secret"));
    assert!(server.terminate().status.success());
}

#[test]
fn a_panic_ends_one_statement_and_is_logged_as_json_like_the_rest() {
    let server = Server::start_in(
        &[("LAKEWIRE_FAULT_POINT", "statement.panic:3"), ("LAKEWIRE_LOG", "")],
        &["--log-format", "json"],
    );
    let (db, other) = (server.connect(), server.connect());
    db.run("CREATE TABLE t AS SELECT 1 AS a");
    assert_eq!(sqlstate(&db.try_rows("UPDATE t SET a = 2; UPDATE t SET a = 3").unwrap_err()), "XX000");
    other.run("UPDATE t SET a = a + 10; CREATE MATERIALIZED VIEW m AS TABLE t");
    assert_eq!(db.row("TABLE m"), "11");
    let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.iter().any(|line| line["level"] == "ERROR" && line["message"].as_str().unwrap().contains("panicked"))
    );
    assert!(lines.iter().any(|line| line["dataset"] == "main.public.m" && line["rows"] == 1), "{lines:?}");
}
