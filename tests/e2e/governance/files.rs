//! Volumes, external locations, credentials and connections.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use lakewire_tests::kafka::Kafka;
use lakewire_tests::s3::S3;
use lakewire_tests::{Exit, Folder, Process, Server, block_on, lakewire};

use super::shop;
use crate::support::{NO_ROWS, assert_mentions, assert_notice, ids, sqlstate};

const VOLUME: &str = "/Volumes/shop/gold/files";

fn read(path: &str) -> String {
    format!("SELECT id FROM read_files('{path}', format => 'json', schema => 'id int') ORDER BY id")
}

#[test]
fn no_path_leads_out_of_a_volume_or_a_location() {
    let ((server, db, ann), top) = (shop(), Folder::new());
    for folder in ["volume", "location"] {
        top.write(&format!("{folder}/a.json"), ids([1]));
        top.write(&format!("{folder}2/a.json"), ids([666]));
        let links = [("out", top.path().join("volume2")), ("out.json", top.path().join("volume2/a.json"))];
        for (name, target) in
            links.into_iter().chain([("data", server.data().path().into()), ("void.json", top.path().join("new.json"))])
        {
            symlink(target, top.path().join(folder).join(name)).unwrap();
        }
    }
    db.run(&format!(
        "CREATE EXTERNAL VOLUME files LOCATION '{top}/volume'; CREATE EXTERNAL LOCATION place URL 'file://{top}/location';
         GRANT ALL PRIVILEGES ON CATALOG shop TO ann; GRANT ALL PRIVILEGES ON EXTERNAL LOCATION place TO ann"
    ));
    for base in [VOLUME.to_owned(), format!("{top}/location"), format!("file://{top}/location")] {
        for inside in ["", "/*", "/**/*.json", "/{a.json,out.json,out}", "/./a.json"] {
            assert_eq!(ann.rows(&read(&format!("{base}{inside}"))), ["1"], "{base}{inside}");
        }
        assert_notice(&ann, &read(&base), "WARNING", &["out.json"]);
        assert_eq!(ann.rows(&read(&format!("{base}/o*/*"))), NO_ROWS);
        assert_eq!(ann.rows(&format!("LIST '{base}'")).len(), 1);
        for out in [
            "../volume2/a.json",
            "%2e%2e/volume2",
            "*/../../volume2",
            "out",
            "out/missing",
            "out.json",
            "void.json",
            "data/lock",
        ] {
            let path = format!("{base}/{out}");
            for sql in [
                read(&path),
                format!("LIST '{path}'"),
                format!("COPY (SELECT 1) TO '{path}'"),
                format!("REMOVE '{path}'"),
            ] {
                ann.fails(&sql, "42501");
            }
            ann.fails(&format!("CREATE SINK k USING DELTA OPTIONS (path '{path}')"), "42501");
        }
    }
    for path in [
        format!("{top}/location2"),
        format!("{top}/loc*"),
        format!("{top}/volume"),
        "missing".into(),
        "s3://lake".into(),
    ] {
        assert_mentions(&ann.fails(&read(&path), "42501"), &["GRANT READ FILES"]);
        assert_eq!(sqlstate(&block_on(ann.client().prepare(&read(&path))).unwrap_err()), "42501");
    }
    for out in ["out", "../volume2"] {
        ann.fails(&format!("CREATE EXTERNAL VOLUME hers LOCATION '{top}/location/{out}'"), "42501");
    }
    assert_eq!(fs::read_to_string(top.path().join("volume2/a.json")).unwrap(), ids([666]));
    assert!(!top.path().join("new.json").exists());
}

#[test]
fn not_even_a_superuser_reaches_the_data_directory_by_its_path() {
    let ((server, db, _), links) = (shop(), Folder::new());
    db.run(&format!("CREATE VOLUME files; COPY (SELECT '{{\"id\": 1}}') TO '{VOLUME}/a.json'"));
    symlink(server.data().path(), links.path().join("data")).unwrap();
    let volume = db.row("DESCRIBE VOLUME files").split('|').nth(4).unwrap().to_owned();
    for path in [
        db.detail("t", "Location"),
        volume,
        format!("{}/catalog.sqlite", server.data()),
        format!("{links}/data/tables"),
    ] {
        for sql in [
            "SELECT * FROM read_files('$')",
            "LIST '$'",
            "COPY t TO '$/x'",
            "CREATE EXTERNAL VOLUME v LOCATION '$'",
            "CREATE EXTERNAL LOCATION l URL '$'",
        ] {
            db.fails(&sql.replace('$', &path), "42501");
        }
    }
    assert_eq!(db.rows(&read(&links.to_string())), NO_ROWS);
    assert_eq!(db.rows(&read(VOLUME)), ["1"]);
}

#[test]
fn the_data_directory_is_made_private() {
    let mut server = Server::start();
    fs::set_permissions(server.data().path(), fs::Permissions::from_mode(0o755)).unwrap();
    server.restart();
    let mode = |name| fs::metadata(server.data().path().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "catalog.sqlite", "catalog.sqlite-wal"].map(mode), [0o700, 0o600, 0o600]);
}

fn cp(server: &Server, arguments: &[&str]) -> Exit {
    let mut command = lakewire();
    command.arg("cp").args(arguments).env("PGPORT", server.address().port().to_string());
    Process::run(command.envs([
        ("PGHOST", "127.0.0.1"),
        ("PGUSER", "ann"),
        ("PGPASSWORD", "secret"),
        ("PGSSLMODE", "prefer"),
    ]))
}

#[test]
fn files_are_uploaded_whole_and_never_over_another_unasked() {
    let ((server, db, ann), local) = (shop(), Folder::new());
    let bytes: Vec<u8> = (0..1_000_000).map(|_| rand::random()).collect();
    let file = local.write("it's.bin", &bytes).display().to_string();
    local.write("day=1/a.json", ids([1]));
    db.run("CREATE VOLUME files; GRANT READ VOLUME ON VOLUME files TO ann");
    let refused = cp(&server, &[&file, VOLUME]);
    assert!(!refused.status.success() && refused.stderr.contains("GRANT WRITE VOLUME"), "{refused:?}");

    db.run("GRANT WRITE VOLUME ON VOLUME files TO ann");
    assert!(cp(&server, &[&file, VOLUME]).status.success());
    assert!(cp(&server, &[&file, VOLUME]).stderr.contains("--overwrite"));
    assert!(cp(&server, &["--overwrite", &file, &format!("{VOLUME}/it's.bin")]).status.success());
    assert!(cp(&server, &["-r", &format!("{local}/day=1"), VOLUME]).status.success());
    let content = format!("SELECT content FROM read_files('{VOLUME}/*.bin', format => 'binaryFile')");
    assert_eq!(block_on(ann.client().query_one(&content, &[])).unwrap().get::<_, Vec<u8>>(0), bytes);

    ann.fails(&format!("COPY (SELECT 1 / i FROM generate_series(20000, 0, -1) i) TO '{VOLUME}/half.txt'"), "22012");
    let listed = ann.rows(&format!("LIST '{VOLUME}/'"));
    let listed: Vec<_> = listed.iter().map(|row| row.rsplit_once('|').unwrap().0).collect();
    assert_eq!(listed, [format!("{VOLUME}/day=1/|day=1/|0"), format!("{VOLUME}/it's.bin|it's.bin|1000000")]);
    ann.run(&format!("REMOVE '{VOLUME}/day=1/a.json'"));
    ann.fails(&format!("REMOVE '{VOLUME}/day=1/a.json'"), "58P01");
}

#[test]
fn what_copy_writes_is_read_back() {
    let (_server, db, _) = shop();
    db.run("CREATE VOLUME files");
    for (name, options) in [("a.csv", "FORMAT csv, HEADER"), ("a.parquet", "FORMAT parquet")] {
        let query = "SELECT i, 'a,\"b' AS s, DATE '2025-03-01' + i AS d FROM generate_series(1, 2) i";
        assert_eq!(db.changed(&format!("COPY ({query}) TO '{VOLUME}/{name}' ({options})")), 2);
        assert_eq!(db.rows(&format!("SELECT i, s, d FROM read_files('{VOLUME}/{name}')")), db.rows(query));
    }
}

#[test]
fn a_location_on_s3_acts_with_its_credential_alone() {
    let Some(s3) = S3::start() else { return };
    let ((server, db, ann), [(_, endpoint), (_, key), (_, secret)]) = (shop(), s3.variables());
    s3.put("in/a.json", ids([1]));
    s3.put("inner/a.json", ids([666]));
    let credential = |secret| {
        format!(
            "CREATE OR REPLACE STORAGE CREDENTIAL keys OPTIONS (endpoint '{endpoint}', access_key_id '{key}', secret_access_key '{secret}')"
        )
    };
    db.run(&credential(secret));
    db.run(
        "CREATE EXTERNAL LOCATION place URL 's3://lake/in' WITH (STORAGE CREDENTIAL keys);
         GRANT ALL PRIVILEGES ON EXTERNAL LOCATION place TO ann; GRANT CREATE VOLUME ON SCHEMA gold TO ann",
    );
    assert_eq!(ann.rows(&read("s3://lake/in")), ["1"]);
    for out in ["inner", "in/../inner", "in/%2E%2E/inner", "in*", ""] {
        ann.fails(&read(&format!("s3://lake/{out}")), "42501");
    }
    ann.run("CREATE EXTERNAL VOLUME files LOCATION 's3://lake/in/hers'");
    assert_eq!(ann.copy_in(&format!("PUT STDIN INTO '{VOLUME}/b.json'"), [ids([2])]).unwrap(), 10);
    assert_eq!(
        sqlstate(&server.connect().copy_in(&format!("PUT STDIN INTO '{VOLUME}/b.json'"), [""]).unwrap_err()),
        "58P02"
    );
    assert_eq!(ann.rows(&read(VOLUME)), ["2"]);
    assert_eq!(ann.rows("LIST 's3://lake/in'")[1], "s3://lake/in/hers/|hers/|0|0");

    db.fails("CREATE EXTERNAL LOCATION all_of_it URL 's3a://lake' WITH (CREDENTIAL keys)", "22023");
    db.fails("DROP EXTERNAL LOCATION place", "2BP01");
    db.fails("DROP STORAGE CREDENTIAL keys", "2BP01");
    db.run(&credential("rotated"));
    ann.fails(&read(VOLUME), "58030");
}

#[test]
fn a_connection_carries_streams_and_sinks_until_it_is_revoked() {
    let ((_server, db, ann), kafka) = (shop(), Kafka::start());
    let topic = kafka.topic(1);
    db.run(&format!(
        "CREATE CONNECTION bus TYPE KAFKA OPTIONS (bootstrapServers '{}');
         GRANT USE CONNECTION ON CONNECTION bus TO ann; GRANT CREATE TABLE, SELECT ON SCHEMA gold TO ann",
        kafka.servers
    ));
    ann.run(&format!(
        "CREATE SINK k USING KAFKA OPTIONS (connection 'bus', topic '{topic}') AS SELECT a::text AS value FROM STREAM t"
    ));
    ann.run(&format!(
        "CREATE STREAMING TABLE s AS SELECT value FROM STREAM read_kafka(connection => 'bus', subscribe => '{topic}', startingOffsets => 'earliest')"
    ));
    assert_eq!(ann.rows("SELECT * FROM s"), ["\\x31"]);
    db.run("REVOKE USE CONNECTION ON CONNECTION bus FROM ann");
    db.fails("REFRESH STREAMING TABLE s", "42501");
    db.fails("REFRESH SINK k", "42501");
}

#[test]
fn a_secret_is_shown_nowhere() {
    let (mut server, db, _) = shop();
    let watcher = server.connect();
    let statements = [
        "CREATE USER bob PASSWORD 'hush'",
        "SELECT 1; ALTER ROLE bob ENCRYPTED PASSWORD $$hush$$",
        "CREATE STORAGE CREDENTIAL IF NOT EXISTS keys OPTIONS (access_key_id 'hush', secret_access_key = hush)",
        "CREATE CONNECTION IF NOT EXISTS bus TYPE KAFKA OPTIONS (bootstrapServers '127.0.0.1:1', 'kafka.sasl.password' 'hush')",
    ];
    let mut shown = Vec::new();
    for sql in statements {
        db.run(sql);
        shown.extend(watcher.rows("SELECT query FROM pg_stat_activity"));
    }
    let _prepared = block_on(db.client().prepare(statements[2])).unwrap();
    shown.extend(db.rows(
        "DESCRIBE STORAGE CREDENTIAL keys; DESCRIBE CONNECTION bus; TABLE system.access.audit; TABLE pg_prepared_statements;
         TABLE information_schema.storage_credentials; TABLE information_schema.connections",
    ));
    shown.push(server.terminate().stderr);
    assert!(shown.iter().all(|text| !text.contains("hush")), "{shown:#?}");
    assert!(shown.iter().any(|text| text.contains("CREATE USER bob PASSWORD '***'")));
}
