//! Every kind of statement, with each privilege that it needs missing in turn. The table is `statements.txt`.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use lakewire_syntax::ast::{CopyDirection, Statement};
use lakewire_tests::kafka::Kafka;
use lakewire_tests::{Connection, Folder, Server, block_on};

use super::shop;
use crate::support::{assert_mentions, ids};

/// The match has no default, so a new kind of statement does not compile until it is here, and then needs a case.
macro_rules! kinds {
    ($($kind:ident)+) => {
        const KINDS: &[&str] = &[$(stringify!($kind)),+];

        fn kind_of(statement: &Statement) -> &'static str {
            match statement {
                $(Statement::$kind { .. } => stringify!($kind),)+
            }
        }
    };
}

kinds! {
    Query Explain ExplainRefresh Insert Update Delete Merge Truncate Copy Refresh Analyze Vacuum Optimize
    CreateCatalog CreateSchema CreateVolume CreateRelation CreateIndex CreateFlow CreateSink CreateFunction
    CreatePipeline ExplainPipeline AlterPipeline RefreshPipeline CancelPipeline
    Restore CloneTable DescribeHistory DescribeDetail AttachTable ShowCreate
    CreateLocation CreateSecret CreateUser Alter AlterUser Drop DropFlow Comment CommentOnColumn
    Grant Revoke Membership SetOwner ReassignOwned ListFiles PutFile RemoveFile
    ShowObjects ShowProperties ShowGrants ShowGroups Describe UseCatalog UseSchema
    Set Reset ResetAll Show Transaction Unlisten DiscardAll DiscardPlans DiscardTemporary
    Prepare Execute Deallocate Declare Fetch Close
}

struct Case {
    sql: String,
    rolled_back: bool,
    needs: Vec<String>,
}

fn cases(table: &str) -> Vec<Case> {
    let mut cases = Vec::<Case>::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match (line.split_at(2), cases.last_mut()) {
            ((mark @ ("> " | "! "), sql), _) => {
                cases.push(Case { sql: sql.into(), rolled_back: mark == "> ", needs: Vec::new() })
            }
            (_, Some(case)) if line == "inside" => {
                case.needs.extend(["USE CATALOG ON CATALOG shop".into(), "USE SCHEMA ON SCHEMA gold".into()]);
            }
            (_, case) => case.expect("a need follows its statement").needs.push(line.into()),
        }
    }
    cases
}

/// The statements that give `ann` what is needed, and that take it away.
fn give_and_take(need: &str) -> [String; 2] {
    match need.split_once(" OF ") {
        Some(("OWNER", object)) => ["ann", "admin"].map(|owner| format!("ALTER {object} OWNER TO {owner}")),
        Some((_, group)) => [format!("GRANT {group} TO ann"), format!("REVOKE {group} FROM ann")],
        None if need == "SUPERUSER" => ["", "NO"].map(|prefix| format!("ALTER USER ann {prefix}SUPERUSER")),
        None => [format!("GRANT {need} TO ann"), format!("REVOKE {need} FROM ann")],
    }
}

/// On a connection of its own, whose end rolls back.
fn attempt(server: &Server, case: &Case) -> Result<(), tokio_postgres::Error> {
    let ann = Connection::open(&server.url_for("ann", "secret", "shop"));
    ann.run("SET search_path = gold");
    ann.run(if case.rolled_back { "BEGIN" } else { "" });
    match lakewire_syntax::parse(&case.sql, Default::default()).unwrap().remove(0).statement {
        Statement::PutFile { .. } => ann.copy_in(&case.sql, ["1\n"]).map(drop),
        Statement::Copy(copy) if matches!(copy.direction, CopyDirection::FromStdin { .. }) => {
            ann.copy_in(&case.sql, ["1\n"]).map(drop)
        }
        Statement::Copy(copy) if matches!(copy.direction, CopyDirection::ToStdout(_)) => {
            block_on(async { ann.client().copy_out(&case.sql).await?.try_collect::<Vec<_>>().await }).map(drop)
        }
        _ => ann.try_rows(&case.sql).map(drop),
    }
}

#[test]
fn every_kind_of_statement_has_a_case() {
    let parsed = cases(include_str!("statements.txt"))
        .into_iter()
        .flat_map(|case| lakewire_syntax::parse(&case.sql, Default::default()).unwrap());
    let covered: BTreeSet<_> = parsed.map(|parsed| kind_of(&parsed.statement)).collect();
    assert_eq!(covered, KINDS.iter().copied().collect());
}

#[test]
fn a_statement_needs_each_of_its_privileges_and_no_other() {
    let ((server, db, _), kafka) = (shop(), Kafka::start());
    let ([landing, files, elsewhere], topic) = ([(); 3].map(|()| Folder::new()), kafka.topic(1));
    [&landing, &files, &elsewhere].iter().for_each(|folder| _ = folder.write("a.json", ids([1])));
    db.run(&format!(
        "REVOKE USE CATALOG ON CATALOG shop FROM ann; REVOKE USE SCHEMA ON SCHEMA gold FROM ann;
         CREATE USER bob; CREATE GROUP crew; CREATE TABLE u AS SELECT 1 AS a; CREATE VIEW v AS SELECT a FROM t;
         CREATE MATERIALIZED VIEW m AS SELECT a FROM t; CREATE STREAMING TABLE s AS SELECT a FROM STREAM t;
         CREATE FLOW more AS INSERT INTO s BY NAME SELECT a FROM STREAM t;
         CREATE FUNCTION f(x int) RETURNS int RETURN x + 1; CREATE FUNCTION keep(x int) RETURNS bool RETURN x > 0;
         CREATE TABLE filtered (a int) WITH ROW FILTER keep ON (a);
         CREATE EXTERNAL VOLUME files LOCATION '{files}'; CREATE EXTERNAL LOCATION landing URL '{landing}';
         CREATE STORAGE CREDENTIAL keys OPTIONS (endpoint 'http://127.0.0.1:1');
         CREATE CONNECTION bus TYPE KAFKA OPTIONS (bootstrapServers '{}');
         CREATE PIPELINE p AS $$CREATE MATERIALIZED VIEW piped AS SELECT a FROM t$$;
         CREATE SINK k USING DELTA OPTIONS (tableName 'sunk') AS SELECT a FROM STREAM t;
         CREATE SINK maker USING DELTA OPTIONS (path '{landing}/delta') AS SELECT a FROM STREAM u; REFRESH SINK maker; DROP SINK maker",
        kafka.servers
    ));
    let table = include_str!("statements.txt")
        .replace("$landing", &landing.to_string())
        .replace("$elsewhere", &elsewhere.to_string())
        .replace("$brokers", &kafka.servers)
        .replace("$topic", &topic);
    for case in cases(&table) {
        println!("{}", case.sql);
        let changes: Vec<_> = case.needs.iter().map(|need| give_and_take(need)).collect();
        changes.iter().for_each(|[give, _]| db.run(give));
        for (need, [give, take]) in case.needs.iter().zip(&changes) {
            db.run(take);
            let error = attempt(&server, &case).expect_err(&format!("it ran without {need}"));
            let report = error.as_db_error().unwrap();
            assert_eq!(report.code().code(), "42501", "without {need}: {report}");
            // BROWSE is one of several ways to see a thing, and the denial names the most usual.
            if let Some((privilege, _)) = need.split_once(" ON ").filter(|(privilege, _)| *privilege != "BROWSE") {
                assert_mentions(report, &[privilege, "GRANT ", " TO ann"]);
            }
            db.run(give);
        }
        attempt(&server, &case).unwrap();
        changes.iter().for_each(|[_, take]| db.run(take));
    }
}
