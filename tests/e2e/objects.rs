//! Catalogs, schemas, volumes and relations: creating, naming, listing, describing and dropping them.

use std::fs;
use std::path::Path;

use lakewire_tests::{Connection, Folder};

use crate::support::{NO_ROWS, assert_mentions, ids, like_postgres, start};

/// One relation of each kind, each with the column `a`.
const RELATIONS: &str = "
    CREATE TABLE t AS SELECT 1 AS a;
    CREATE VIEW v AS SELECT a FROM t;
    CREATE MATERIALIZED VIEW m AS SELECT a FROM t;
    CREATE STREAMING TABLE s AS SELECT a FROM STREAM t";

const KINDS: [(&str, &str); 4] = [("TABLE", "t"), ("VIEW", "v"), ("MATERIALIZED VIEW", "m"), ("STREAMING TABLE", "s")];

#[test]
fn show_lists_each_kind_of_object() {
    let (_server, db) = start();
    db.run(
        "CREATE CATALOG shop; CREATE DATABASE other; CREATE SCHEMA shop.gold; CREATE SCHEMA shop.green;
         CREATE TABLE shop.gold.sales (a int); CREATE TABLE shop.gold.stores (a int); CREATE TABLE elsewhere (a int);
         CREATE VIEW shop.green.v AS SELECT 1 AS a; CREATE VOLUME shop.gold.files; CREATE USER ann",
    );
    let catalogs = db.rows("SHOW CATALOGS");
    assert!(["main", "other", "shop"].iter().all(|name| catalogs.contains(&name.to_string())), "{catalogs:?}");
    assert_eq!(db.rows("SHOW SCHEMAS IN shop LIKE 'g*'"), ["gold", "green"]);
    assert_eq!(db.rows("SHOW TABLES IN shop.gold"), ["gold|sales|f", "gold|stores|f"]);
    assert_eq!(db.rows("SHOW TABLES IN shop.gold LIKE 'sa*'"), ["gold|sales|f"]);
    assert_eq!(db.rows("SHOW TABLES"), ["public|elsewhere|f"]);
    assert_eq!(db.rows("SHOW VIEWS IN shop.green"), ["green|v|f"]);
    assert_eq!(db.rows("SHOW VIEWS IN shop.gold"), NO_ROWS);
    assert_eq!(db.rows("SHOW VOLUMES IN shop.gold"), ["gold|files"]);
    assert_eq!(db.rows("SHOW USERS"), ["admin", "ann"]);
}

#[test]
fn show_and_describe_name_their_columns_as_databricks_does() {
    let (_server, db) = start();
    db.run("CREATE TABLE t (a int); CREATE VOLUME files");
    let shapes = [
        ("SHOW CATALOGS", "catalog"),
        ("SHOW SCHEMAS", "databaseName"),
        ("SHOW TABLES", "database tableName isTemporary"),
        ("SHOW VIEWS", "namespace viewName isTemporary"),
        ("SHOW VOLUMES", "database volume_name"),
        ("SHOW USERS", "name"),
        ("SHOW TBLPROPERTIES t", "key value"),
        ("DESCRIBE t", "col_name data_type comment"),
        ("DESCRIBE EXTENDED t", "col_name data_type comment"),
        ("DESCRIBE VOLUME files", "name catalog database owner storage_location volume_type comment"),
        ("DESCRIBE CATALOG main", "info_name info_value"),
        ("DESCRIBE SCHEMA public", "info_name info_value"),
    ];
    for (sql, expected) in shapes {
        let columns = db.columns(sql);
        let names: Vec<_> = columns.iter().map(|column| column.split_once(' ').unwrap().0).collect();
        assert_eq!(names.join(" "), expected, "{sql}");
    }
}

#[test]
fn describe_extended_gives_the_type_the_owner_and_the_location() {
    let (_server, db) = start();
    db.run(RELATIONS);
    for (name, kind) in [("t", "MANAGED"), ("v", "VIEW"), ("m", "MATERIALIZED_VIEW"), ("s", "STREAMING_TABLE")] {
        assert_eq!([db.detail(name, "Type"), db.detail(name, "Owner")], [kind, "admin"]);
        assert_eq!(db.rows(&format!("DESCRIBE EXTENDED {name}"))[0], db.row(&format!("DESCRIBE {name}")));
    }
    for name in ["t", "m", "s"] {
        assert!(Path::new(&db.detail(name, "Location")).join("_delta_log").is_dir());
    }
}

#[test]
fn comments_and_properties_are_stored() {
    let (mut server, db) = start();
    db.run(
        r#"CREATE CATALOG shop COMMENT 'A shop'; CREATE SCHEMA shop.gold COMMENT "Reports"; CREATE VOLUME files;
           CREATE TABLE p (a int COMMENT 'First', b text) COMMENT 'Plain' TBLPROPERTIES ('tier' = 'gold', old = 1);
           ALTER TABLE p SET TBLPROPERTIES (team.name = 'data'); ALTER TABLE p UNSET TBLPROPERTIES (old);
           COMMENT ON COLUMN p.b IS 'Second'; COMMENT ON VOLUME files IS 'Inbox'"#,
    );
    db.run(RELATIONS);
    for (kind, name) in KINDS {
        db.run(&format!("COMMENT ON {kind} {name} IS 'About {name}'"));
    }
    server.restart();
    let db = server.connect();
    let shows = |sql: &str, text: &str| db.rows(sql).iter().any(|row| row.split('|').any(|value| value == text));
    assert!(shows("DESCRIBE CATALOG shop", "A shop") && shows("DESCRIBE SCHEMA shop.gold", "Reports"));
    assert!(shows("DESCRIBE VOLUME files", "Inbox") && shows("DESCRIBE EXTENDED p", "Plain"));
    for (_, name) in KINDS {
        assert!(shows(&format!("DESCRIBE EXTENDED {name}"), &format!("About {name}")), "{name}");
    }
    assert_eq!(db.rows("DESCRIBE p"), ["a|integer|First", "b|text|Second"]);
    assert_eq!(db.sorted("SHOW TBLPROPERTIES p"), ["team.name|data", "tier|gold"]);

    db.run("COMMENT ON TABLE p IS NULL");
    assert!(!shows("DESCRIBE EXTENDED p", "Plain"));
}

#[test]
fn a_name_is_taken_once_unless_if_not_exists() {
    let (_server, db) = start();
    db.run(RELATIONS);
    db.run("CREATE VOLUME files");
    let cases = [
        ("CREATE CATALOG {} main", "42P04"),
        ("CREATE SCHEMA {} public", "42P06"),
        ("CREATE VOLUME {} files", "42710"),
        ("CREATE TABLE {} t AS SELECT 2 AS b", "42P07"),
        ("CREATE TABLE {} v (b int)", "42P07"),
        ("CREATE VIEW {} v AS SELECT 2 AS b", "42P07"),
        ("CREATE MATERIALIZED VIEW {} m AS SELECT 2 AS b", "42P07"),
        ("CREATE STREAMING TABLE {} s AS SELECT 2 AS b FROM STREAM t", "42P07"),
    ];
    for (sql, sqlstate) in cases {
        db.fails(&sql.replace("{}", ""), sqlstate);
        assert_eq!(db.notices(&sql.replace("{}", "IF NOT EXISTS")).len(), 1, "{sql}");
    }
    assert_eq!(db.row("SELECT * FROM t, v, m, s"), "1|1|1|1");
}

#[test]
fn dropping_needs_the_right_name_and_kind() {
    let (_server, db) = start();
    let missing = KINDS.map(|(kind, _)| (kind, "42P01"));
    for (kind, sqlstate) in [("CATALOG", "3D000"), ("SCHEMA", "3F000"), ("VOLUME", "42704")].iter().chain(&missing) {
        assert_mentions(&db.fails(&format!("DROP {kind} missing"), sqlstate), &["missing"]);
        assert_eq!(db.notices(&format!("DROP {kind} IF EXISTS missing")).len(), 1, "{kind}");
    }
    db.run(RELATIONS);
    for sql in ["DROP TABLE v", "DROP VIEW t", "DROP MATERIALIZED VIEW s", "DROP STREAMING TABLE m"] {
        db.fails(sql, "42809");
    }
    for (kind, name) in KINDS.into_iter().rev() {
        db.run(&format!("DROP {kind} {name}"));
        db.fails(&format!("SELECT * FROM {name}"), "42P01");
    }
}

#[test]
fn dependents_need_cascade() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run(
            "CREATE SCHEMA base; CREATE TABLE base.t (a int); CREATE VIEW first_view AS SELECT a FROM base.t;
             CREATE MATERIALIZED VIEW report AS SELECT 1 AS b WHERE EXISTS (SELECT FROM first_view)",
        );
        assert_mentions(&db.fails("DROP TABLE base.t", "2BP01"), &["first_view", "CASCADE"]);
        assert_mentions(&db.fails("DROP VIEW first_view", "2BP01"), &["report"]);
        db.fails("DROP SCHEMA base", "2BP01");
        assert!(!db.notices("DROP SCHEMA base CASCADE").is_empty());
        db.fails("SELECT * FROM first_view", "42P01");
        db.fails("SELECT * FROM report", "42P01");
    });
}

#[test]
fn dropping_a_catalog_takes_everything_in_it() {
    let (mut server, db) = start();
    db.run(&format!("CREATE CATALOG shop; CREATE SCHEMA shop.gold; USE shop.gold; {RELATIONS}; USE main.public"));
    db.fails("DROP CATALOG shop", "2BP01");
    db.run("DROP CATALOG shop CASCADE; CREATE CATALOG shop; CREATE SCHEMA shop.gold");
    server.restart();
    assert_eq!(server.connect().rows("SHOW TABLES IN shop.gold; SHOW VIEWS IN shop.gold"), NO_ROWS);
}

#[test]
fn use_and_search_path_choose_what_a_short_name_means() {
    let (server, db) = start();
    db.run(
        "CREATE CATALOG shop; CREATE SCHEMA shop.gold; CREATE SCHEMA shop.silver; CREATE SCHEMA gold;
         CREATE TABLE t AS SELECT 'main.public' AS a; CREATE TABLE gold.t AS SELECT 'main.gold' AS a;
         CREATE TABLE shop.gold.t AS SELECT 'shop.gold' AS a; CREATE TABLE shop.silver.t AS SELECT 'shop.silver' AS a;
         CREATE TABLE shop.gold.only_gold (a int); CREATE VIEW v AS SELECT a FROM t",
    );
    assert_eq!(db.row("SELECT * FROM t, gold.t AS g, shop.gold.t AS s"), "main.public|main.gold|shop.gold");
    assert_eq!(db.row("USE CATALOG shop; SELECT a, current_database() FROM gold.t"), "shop.gold|shop");
    assert_eq!(db.row("USE SCHEMA gold; SELECT a FROM t"), "shop.gold");
    assert_eq!(db.row("SET search_path = silver, gold; SELECT a FROM t; SELECT a FROM only_gold"), "shop.silver");
    db.run("CREATE TABLE new_table (a int); SELECT * FROM shop.silver.new_table");
    // A view's names were settled when it was made.
    assert_eq!(db.row("SELECT a FROM main.public.v"), "main.public");
    assert_eq!(server.connect().row("SELECT a FROM t"), "main.public");

    db.fails("USE CATALOG nowhere", "3D000");
    db.fails("USE SCHEMA nowhere", "3F000");
    db.fails("CREATE TABLE nowhere.t (a int)", "3F000");
    assert_eq!(db.row("SELECT a FROM t"), "shop.silver");
}

#[test]
fn names_may_hold_any_character() {
    let (mut server, db) = start();
    db.run(r#"CREATE SCHEMA "a.b/c"; CREATE TABLE "a.b/c"."Ünï ""côde""" AS SELECT 1 AS a"#);
    db.run(r#"CREATE TABLE Mixed AS SELECT 2 AS a; CREATE TABLE `back tick` AS SELECT 3 AS a"#);
    server.restart();
    assert_eq!(server.connect().row(r#"SELECT * FROM "a.b/c"."Ünï ""côde""", "mixed", "back tick""#), "1|2|3");
}

#[test]
fn temporary_objects_belong_to_their_session() {
    like_postgres(|url| {
        let (db, other) = (Connection::open(url), Connection::open(url));
        db.run(
            "CREATE TABLE t AS SELECT 'lasting' AS a; CREATE TEMPORARY TABLE t AS SELECT 'mine' AS a;
             CREATE TEMPORARY VIEW v AS SELECT a FROM t",
        );
        assert_eq!(db.row("SELECT * FROM v, public.t"), "mine|lasting");
        assert_eq!(other.row("SELECT a FROM t"), "lasting");
        other.fails("SELECT * FROM v", "42P01");
        other.run("CREATE TEMPORARY VIEW v AS SELECT 'theirs' AS a");
        assert_eq!(db.row("UPDATE t SET a = 'still mine'; SELECT a FROM v"), "still mine");
        db.fails("CREATE MATERIALIZED VIEW m AS SELECT a FROM v", "0A000");

        db.run("DISCARD ALL");
        assert_eq!(db.row("SELECT a FROM t"), "lasting");
        db.fails("SELECT * FROM v", "42P01");
    });
}

#[test]
fn a_managed_volume_shows_the_folder_to_drop_files_in() {
    let (_server, db) = start();
    db.run("CREATE VOLUME inbox");
    let description = db.row("DESCRIBE VOLUME inbox");
    let fields: Vec<_> = description.split('|').collect();
    assert_eq!([&fields[..4], &fields[5..6]].concat(), ["inbox", "main", "public", "admin", "MANAGED"]);
    fs::write(Path::new(fields[4]).join("a.json"), ids([1])).unwrap();
    assert_eq!(db.row("SELECT id FROM read_files('/Volumes/main/public/inbox', format => 'json')"), "1");
}

#[test]
fn an_external_volume_only_names_its_folder() {
    let ((_server, db), folder) = (start(), Folder::new());
    let file = folder.write("day/a.json", ids([1]));
    db.run(&format!("CREATE EXTERNAL VOLUME inbox LOCATION '{folder}' COMMENT 'Tills'"));
    assert_eq!(db.row("DESCRIBE VOLUME inbox"), format!("inbox|main|public|admin|{folder}|EXTERNAL|Tills"));
    let read = "SELECT id FROM read_files('/Volumes/main/public/inbox/day/a.json', format => 'json')";
    assert_eq!(db.row(read), "1");

    db.run("DROP VOLUME inbox");
    assert_mentions(&db.error(read), &["inbox"]);
    assert!(file.exists());
}

#[test]
fn any_relation_can_be_renamed_under_its_dependents() {
    let (mut server, db) = start();
    db.run(RELATIONS);
    db.run("CREATE VIEW everything AS SELECT t.a + v.a + m.a + s.a AS total FROM t, v, m, s");
    let location = db.detail("t", "Location");
    for (kind, name) in KINDS {
        db.run(&format!("ALTER {kind} {name} RENAME TO new_{name}; CREATE TABLE {name} AS SELECT 100 AS a"));
    }
    db.fails("ALTER TABLE new_t RENAME TO everything", "42P07");
    server.restart();
    let db = server.connect();
    assert_eq!(db.row("SELECT total FROM everything"), "4");
    assert_eq!(db.detail("new_t", "Location"), location);
    db.run("INSERT INTO new_t VALUES (2); REFRESH MATERIALIZED VIEW new_m; REFRESH STREAMING TABLE new_s");
    assert_eq!(db.sorted("SELECT a FROM new_m; SELECT a FROM new_s"), ["1", "1", "2", "2"]);
}

#[test]
fn dbts_rename_swap_moves_dependents_with_the_old_view() {
    like_postgres(|url| {
        let db = Connection::open(url);
        db.run("CREATE VIEW a AS SELECT 1 x; CREATE VIEW b AS SELECT x FROM a");
        for sql in [
            "BEGIN",
            "CREATE VIEW a__dbt_tmp AS SELECT 2 x",
            "ALTER TABLE a RENAME TO a__dbt_backup",
            "ALTER TABLE a__dbt_tmp RENAME TO a",
            "COMMIT",
        ] {
            db.run(sql);
        }
        assert_eq!(db.row("SELECT a.x, b.x FROM a, b"), "2|1");
        db.run("DROP VIEW a__dbt_backup CASCADE");
        assert_eq!(db.row("SELECT x FROM a"), "2");
        db.fails("SELECT x FROM b", "42P01");
    });
}
