//! `read_files` in ordinary queries: paths, formats, options and inferred types.

use lakewire_tests::Folder;
use lakewire_tests::tools::Python;

use crate::support::{NO_ROWS, assert_mentions, ids, start, stream_files};

fn select_all(folder: &Folder, options: &str) -> String {
    format!("SELECT * FROM read_files('{folder}', {options})")
}

const INFERRED: [&str; 8] = [
    "n int8",
    "x float8",
    "ok bool",
    "day date",
    "naive timestamp",
    "zoned timestamptz",
    "word text",
    "_rescued_data text",
];

const INFERRED_ROWS: [&str; 3] = [
    "1|1|t|2025-03-03|2025-03-03 09:30:00|2025-03-03 07:30:00+00|12|NULL",
    "9007199254740993|2.5|f|2025-03-04|2025-03-04 10:00:00.25|2025-03-04 10:00:00+00|twelve|NULL",
    "NULL|NULL|NULL|NULL|NULL|NULL|none|NULL",
];

#[test]
fn types_are_inferred_from_json() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write(
        "1.json",
        r#"{"n": 1, "x": 1, "ok": true, "day": "2025-03-03", "naive": "2025-03-03T09:30:00",
            "zoned": "2025-03-03T09:30:00+02:00", "word": 12}"#
            .replace('\n', ""),
    );
    folder.write(
        "2.json",
        r#"{"word": "twelve", "n": 9007199254740993, "x": 2.5, "ok": false, "day": "2025-03-04",
            "naive": "2025-03-04 10:00:00.25", "zoned": "2025-03-04T10:00:00Z"}"#
            .replace('\n', "")
            + "\n\n{\"n\": null, \"word\": \"none\"}\n",
    );
    let query = select_all(&folder, "format => 'json'");
    assert_eq!(db.columns(&query), INFERRED);
    assert_eq!(db.sorted(&query), INFERRED_ROWS);
}

#[test]
fn types_are_inferred_from_csv() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write(
        "1.csv",
        "n,x,ok,day,naive,zoned,word\n\
         1,1,true,2025-03-03,2025-03-03T09:30:00,2025-03-03T09:30:00+02:00,12\n\
         9007199254740993,2.5,false,2025-03-04,2025-03-04 10:00:00.25,2025-03-04T10:00:00Z,twelve\n\
         ,,,,,,none\n",
    );
    let query = select_all(&folder, "format => 'csv'");
    assert_eq!(db.columns(&query), INFERRED);
    assert_eq!(db.sorted(&query), INFERRED_ROWS);

    let untyped = db.columns(&select_all(&folder, "format => 'csv', inferColumnTypes => false"));
    assert!(untyped.iter().all(|column| column.ends_with(" text")), "{untyped:?}");
}

#[test]
fn the_last_row_counts_towards_the_type() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("a.json", ids(1..=20_000) + r#"{"id": 0.5}"#);
    assert_eq!(db.row(&format!("SELECT min(id) FROM read_files('{folder}', format => 'json')")), "0.5");
}

#[test]
fn nested_json_becomes_structs_and_arrays() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("a.json", r#"{"userId": 7, "address": {"city": "Zürich", "zip": 8001}, "tags": ["a", "b\n"]}"#);
    let query =
        format!("SELECT userId, address.city, address.zip + 1, tags[1], length(tags[2]) FROM read_files('{folder}')");
    assert_eq!(db.row(&query), "7|Zürich|8002|a|2");
}

#[test]
fn csv_columns_are_matched_by_name() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("1.csv", "id,qty\n1,50\n");
    folder.write("2.csv", "qty,id\n60,2\n");
    folder.write("3.csv", "id,qty,note\n3,70,x\n");
    assert_eq!(db.sorted(&select_all(&folder, "format => 'csv'")), ["1|50|NULL|NULL", "2|60|NULL|NULL", "3|70|x|NULL"]);
}

#[test]
fn csv_as_a_spreadsheet_writes_it() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("a.csv", "\u{feff}id,Full Name\r\n1,\"Doe, \"\"J\"\"\"\r\n2,\"two\nlines\"");
    let query = format!(r#"SELECT id, "Full Name" FROM read_files('{folder}', format => 'csv')"#);
    assert_eq!(db.sorted(&query), ["1|Doe, \"J\"", "2|two\nlines"]);
}

#[test]
fn options_change_how_a_file_is_read() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("a.csv", "007;NA\n010;2.5\n");
    let options =
        "format => 'csv', sep => ';', header => false, nullValue => 'NA', schema => 'code STRING, x DECIMAL(4,2)'";
    assert_eq!(db.sorted(&select_all(&folder, options)), ["007|NULL", "010|2.50"]);

    folder.write("a.csv", "code,x\n007,1\n");
    assert_eq!(db.row(&select_all(&folder, "format => 'csv', schemaHints => 'code STRING'")), "007|1|NULL");
}

#[test]
fn parquet_keeps_its_types() {
    let Some(python) = Python::find() else { return };
    let ((_server, db), folder) = (start(), Folder::new());
    python.run("write_parquet.py", &[&folder.to_string()]);
    let query = select_all(&folder, "format => 'parquet'");
    let rows = [
        "1|one|1.50|2025-03-03|2025-03-03 09:30:00.123456+00|{a,b}|NULL",
        "2|NULL|NULL|NULL|NULL|NULL|NULL",
        "3|three|2.25|2025-03-04|2025-03-04 10:00:00+00|{c}|NULL",
    ];
    assert_eq!(
        db.columns(&query),
        ["id int8", "name text", "price numeric", "day date", "at timestamptz", "tags _text", "_rescued_data text"]
    );
    assert_eq!(db.sorted(&query), rows);

    db.run(&stream_files("s", &folder, "parquet"));
    assert_eq!(db.sorted("REFRESH TABLE s; SELECT * FROM s"), rows);
}

#[test]
fn a_path_is_a_folder_a_file_or_a_glob() {
    let ((_server, db), folder) = (start(), Folder::new());
    for (id, name) in [(1, "a.json"), (2, "deep/er/b.json"), (3, "odd name %20 [1].json")] {
        folder.write(name, ids([id]));
    }
    for hidden in ["_SUCCESS", ".a.json.crc", "_temporary/c.json", "deep/.staging/d.json"] {
        folder.write(hidden, "not JSON");
    }
    let read = |path| db.sorted(&format!("SELECT id FROM read_files('{folder}{path}', format => 'json')"));
    assert_eq!(read(""), ["1", "2", "3"]);
    assert_eq!(read("/deep/"), ["2"]);
    assert_eq!(read("/a.json"), ["1"]);
    assert_eq!(read("/a*.json"), ["1"]);
}

#[test]
fn files_can_stand_wherever_a_table_can() {
    let ((_server, db), folder) = (start(), Folder::new());
    folder.write("a.json", ids([1, 2]));
    let files = format!("read_files('{folder}', format => 'json')");
    db.run(&format!("CREATE TABLE t AS SELECT * FROM {files}; INSERT INTO t SELECT id + 10 FROM {files}"));
    db.run(&format!("CREATE VIEW v AS SELECT * FROM {files}; CREATE MATERIALIZED VIEW m AS SELECT * FROM {files}"));
    assert_eq!(db.row(&format!("SELECT count(*) FROM t JOIN {files} f USING (id)")), "2");
    assert_eq!(db.row(&format!("SELECT sum(id) FROM t WHERE id NOT IN (SELECT id FROM {files})")), "23");

    folder.write("b.json", ids([4]));
    assert_eq!(db.rows("SELECT sum(id) FROM v; SELECT sum(id) FROM m"), ["7", "3"]);
    assert_eq!(db.row("REFRESH MATERIALIZED VIEW m; SELECT sum(id) FROM m"), "7");
}

#[test]
fn an_empty_folder_needs_a_schema() {
    let ((_server, db), folder) = (start(), Folder::new());
    assert_mentions(&db.error(&select_all(&folder, "format => 'json'")), &[&folder.to_string(), "schema"]);
    assert_eq!(db.rows(&select_all(&folder, "format => 'json', schema => 'id bigint'")), NO_ROWS);
}
