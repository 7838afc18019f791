//! Managed tables in S3, against a real server.

use lakewire_tests::relay::{Fault, Relay};
use lakewire_tests::s3::S3;
use lakewire_tests::tools::Python;
use lakewire_tests::{Connection, Folder, Process, Server, eventually, lakewire, serve};

use crate::support::{assert_mentions, assert_notice};

fn read_with_deltalake(python: &Python, s3: &S3, db: &Connection, table: &str) -> Vec<String> {
    let location = db.detail(table, "Location");
    python.run("delta_table.py", &[&["rows_in_s3", &location][..], &s3.variables().map(|(_, value)| value)].concat())
}

#[test]
fn tables_datasets_and_their_states_live_in_the_warehouse() {
    let Some((s3, python)) = S3::start().zip(Python::find()) else { return };
    let mut server = Server::start_in(&s3.variables(), &["--warehouse", "s3://lake/ware house/"]);
    let db = server.connect();
    db.run(
        "CREATE TABLE t (id int, kind text) PARTITIONED BY (kind); INSERT INTO t SELECT i, 'k' || i % 2 FROM generate_series(1, 6) i;
         CREATE MATERIALIZED VIEW m REFRESH POLICY INCREMENTAL AS SELECT kind, avg(id)::int AS mean FROM t GROUP BY kind;
         CREATE STREAMING TABLE s AS SELECT kind, count(*) AS n FROM STREAM(t) WITH (skipChangeCommits) GROUP BY kind;
         CREATE TABLE copy SHALLOW CLONE t; CREATE TEMP TABLE scratch AS TABLE t",
    );
    assert!(db.detail("scratch", "Location").starts_with(&server.data().to_string()));
    db.run("BEGIN; UPDATE t SET id = id * 10 WHERE id > 4; INSERT INTO t VALUES (9, 'k0'); COMMIT; DELETE FROM t WHERE id = 1");
    server.kill();
    server.restart();
    let db = server.connect();
    db.run("OPTIMIZE t; REFRESH MATERIALIZED VIEW m; REFRESH STREAMING TABLE s");
    assert_eq!(db.sorted("TABLE m"), ["k0|19", "k1|27"]);
    for table in ["t", "m", "s", "copy"] {
        assert_eq!(read_with_deltalake(&python, &s3, &db, table), db.sorted(&format!("TABLE {table}")));
    }
    assert!(server.data().files().iter().all(|file| !file.to_string_lossy().contains("parquet")));

    db.fails(&format!("SELECT * FROM read_files('{}')", db.detail("t", "Location")), "42501");
    s3.put("a.json", "{\"id\": 1}");
    assert_eq!(db.rows("SELECT id FROM read_files('s3://lake/{a.json,*/__lake*/*/*.parquet}')"), ["1"]);

    let backups = Folder::new();
    let copy = backups.path().join("copy");
    let made = Process::run(
        lakewire().args(["backup", "--data-dir"]).arg(server.data().path()).arg(&copy).envs(s3.variables()),
    );
    assert!(made.status.success(), "{made:?}");
    let rows = db.sorted("TABLE t");
    drop(s3);
    let mut restored = Process::spawn(&mut serve(&copy));
    let url = server.url().replace(&server.address().to_string(), &restored.wait_until_listening().to_string());
    assert_eq!(Connection::open(&url).sorted("TABLE t"), rows);
}

#[test]
fn a_catalog_a_schema_and_a_pipeline_place_their_tables_and_the_bucket_is_kept_tidy() {
    let Some((s3, python)) = S3::start().zip(Python::find()) else { return };
    let server = Server::start_with(&["--file-retention", "1 second"]);
    let (db, [(_, endpoint), (_, key), (_, secret)]) = (server.connect(), s3.variables());
    db.run(&format!(
        "CREATE STORAGE CREDENTIAL keys OPTIONS (endpoint '{endpoint}', access_key_id '{key}', secret_access_key '{secret}');
         CREATE EXTERNAL LOCATION lake URL 's3://lake' WITH (STORAGE CREDENTIAL keys);
         CREATE CATALOG shop MANAGED LOCATION 's3://lake/shop'; CREATE SCHEMA shop.gold MANAGED LOCATION 's3://lake/gold';
         CREATE TABLE shop.public.a AS SELECT 1 AS x; CREATE TABLE shop.gold.b (x int); CREATE TABLE c (x int);
         CREATE PIPELINE p STORAGE 's3://lake/piped' AS $$CREATE MATERIALIZED VIEW d AS SELECT x FROM shop.public.a$$;
         REFRESH PIPELINE p"
    ));
    for (table, root) in [
        ("shop.public.a", "s3://lake/shop/"),
        ("shop.gold.b", "s3://lake/gold/"),
        ("c", "/"),
        ("d", "s3://lake/piped/"),
    ] {
        assert!(db.detail(table, "Location").starts_with(root), "{table}");
    }
    db.fails("DROP EXTERNAL LOCATION lake CASCADE", "2BP01");

    (0..101).for_each(|x| db.run(&format!("INSERT INTO shop.gold.b VALUES ({x})")));
    db.run("DROP TABLE shop.public.a CASCADE");
    let count =
        |prefix: &str, part: &str| s3.keys().iter().filter(|key| key.starts_with(prefix) && key.contains(part)).count();
    eventually("the bucket is tidy", || {
        count("shop/", "") == 0 && count("gold/", "part-") <= 32 && count("gold/", "checkpoint.parquet") == 1
    });
    assert_eq!(read_with_deltalake(&python, &s3, &db, "shop.gold.b").len(), 101);

    // Another server, or this one, can take the same files for an attached table.
    db.run("CREATE SINK k USING DELTA OPTIONS (path 's3://lake/out') AS SELECT x FROM STREAM shop.gold.b");
    db.run("CREATE TABLE sent LOCATION 's3://lake/out'; DELETE FROM sent WHERE x > 1");
    assert_eq!(read_with_deltalake(&python, &s3, &db, "sent"), ["0", "1"]);
}

#[test]
fn a_store_that_fails_or_hangs_loses_nothing() {
    let Some((s3, python)) = S3::start().zip(Python::find()) else { return };
    let (relay, [_, key, secret]) = (Relay::to(s3.variables()[0].1), s3.variables());
    let variables = [("AWS_ENDPOINT_URL", &*relay.endpoint), key, secret, ("AWS_TIMEOUT", "2s")];
    let mut server = Server::start_in(&variables, &[]);
    let (db, mut acknowledged) = (server.connect(), vec!["0".to_owned()]);
    db.run(
        "CREATE SCHEMA far MANAGED LOCATION 's3://lake/far'; CREATE TABLE far.t AS SELECT 0 AS x; CREATE TABLE near (x int);
         CREATE STREAMING TABLE far.s AS SELECT x FROM STREAM far.t",
    );
    for (x, fault) in (1..).zip([Fault::Fails, Fault::Hangs, Fault::LosesAnswer]) {
        relay.set(Some((fault, &["PUT", ".parquet"])));
        assert_mentions(
            &db.fails("BEGIN; INSERT INTO near VALUES (1); INSERT INTO far.t VALUES (-1); COMMIT", "58030"),
            &["s3://lake/far/"],
        );
        relay.set(Some((fault, &["PUT", "_delta_log"])));
        assert_notice(
            &db,
            &format!("INSERT INTO far.t VALUES ({x})"),
            "WARNING",
            &["could not write", "The commit stands"],
        );
        acknowledged.push(x.to_string());
        relay.set(Some((Fault::Fails, &["GET"])));
        db.fails("REFRESH STREAMING TABLE far.s", "58030");
        relay.set(None);
        db.run("REFRESH STREAMING TABLE far.s");
        assert_eq!([db.sorted("TABLE far.t"), db.sorted("TABLE far.s")], [acknowledged.clone(), acknowledged.clone()]);
    }

    relay.set(Some((Fault::Fails, &["_delta_log"])));
    db.run("INSERT INTO far.t VALUES (4)");
    server.kill();
    relay.set(Some((Fault::Hangs, &[])));
    server.restart();
    let db = server.connect();
    assert_eq!(db.row("INSERT INTO near VALUES (2); TABLE near"), "2");
    relay.set(None);
    eventually("the log has caught up", || {
        read_with_deltalake(&python, &s3, &db, "far.t") == ["0", "1", "2", "3", "4"]
    });
}
