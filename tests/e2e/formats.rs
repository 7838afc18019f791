//! Data directories that another version wrote.

use std::fs;
use std::process::Command;

use lakewire_tests::{ADMIN_PASSWORD, Connection, Folder, Process, eventually, serve};

use crate::server::assert_refuses_to_start;
use crate::support::{assert_mentions, refreshes};

fn unpacked(format: &str) -> Folder {
    let (data, archive) = (Folder::new(), format!("{}/fixtures/{format}.tar.gz", env!("CARGO_MANIFEST_DIR")));
    assert!(Process::run(Command::new("tar").args(["-xzf", &archive, "-C"]).arg(data.path())).status.success());
    data
}

#[test]
fn the_first_format_opens_whole_and_goes_on_refreshing() {
    let data = unpacked("format-1");
    let mut server = Process::spawn(&mut serve(data.path()));
    let address = server.wait_until_listening();
    let db =
        Connection::open(&format!("postgresql://admin:{ADMIN_PASSWORD}@{address}/shop?options=-csearch_path=gold"));
    let kinds = r#"t|1|1.5|1.25|2.50|é|\x00|2024-02-29|23:59:59.5|2024-01-01 10:00:00|2024-01-01 08:00:00+00|1 year -2 days +03:04:00"#;
    assert_eq!(db.row("TABLE kinds"), format!(r#"{kinds}|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|{{"a": 1}}|{{1,NULL}}"#));
    let ann = Connection::open(&format!("postgresql://ann:ann's%20password@{address}/shop"));
    assert_eq!(ann.row("TABLE gold.staff"), "***|north");
    for listing in ["STORAGE CREDENTIALS", "EXTERNAL LOCATIONS", "CONNECTIONS", "PIPELINES"] {
        db.row(&format!("SHOW {listing}"));
    }
    assert_mentions(&db.fails("TABLE attached", "58P01"), &["lakewire-fixture/foreign"]);
    assert_eq!(db.row("SELECT sum(total), (SELECT sum(total) FROM copy) FROM sales VERSION AS OF 1"), "35|36");

    assert_eq!(db.row("INSERT INTO sales (total) VALUES (60) RETURNING *"), "4|north|60|120");
    db.fails("INSERT INTO sales (total) VALUES (0)", "23514");
    db.run("COPY (VALUES (-1), (4)) TO '/Volumes/shop/gold/landing/second.parquet' (FORMAT parquet)");
    ["MATERIALIZED VIEW means", "TABLE latest", "SINK outbound", "PIPELINE loader"]
        .iter()
        .for_each(|name| db.run(&format!("REFRESH {name}")));
    assert_eq!(db.sorted("TABLE means"), ["north|30", "south|6"]);
    assert_eq!(refreshes(&db, "means", "technique"), ["FULL", "INCREMENTAL"]);
    assert_eq!(db.sorted("SELECT id, __END_AT FROM latest WHERE store = 'north'"), ["1|2", "2|4", "4|NULL"]);
    assert_eq!(
        (db.sorted("TABLE sent").concat(), db.sorted("SELECT id FROM large").concat()),
        ("1234".into(), "124".into())
    );
    assert_eq!(db.row("TABLE loaded"), "3|7");
    eventually("the trigger fires", || db.sorted("TABLE counts") == ["north|3", "south|1"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let data = unpacked("format-1");
    let catalog = data.path().join("catalog.sqlite");
    let mut bytes = fs::read(&catalog).unwrap();
    // Where SQLite keeps its user_version.
    bytes[60..64].copy_from_slice(&999u32.to_be_bytes());
    fs::write(&catalog, bytes).unwrap();
    let contents = || data.files().into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>();
    let before = contents();
    assert_refuses_to_start(&mut serve(data.path()), "format 999");
    assert!(contents() == before);
}
