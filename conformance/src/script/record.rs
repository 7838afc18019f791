//! Writes PostgreSQL's answers into a script.

use std::fmt::Write;
use std::path::Path;

use sqllogictest::{DefaultColumnType, ExpectedError, Injected, QueryExpect, SortMode, StatementExpect};
use tokio_postgres::types::Type;

use super::player::play;
use super::{Record, needs_lakewire};
use crate::answer::{Answer, Column};
use crate::{Protocol, Result, Server};

/// Rewrites the expected results, and says whether any changed. Records that PostgreSQL skips stay as they are.
pub async fn record(server: &Server, script: &Path) -> Result<bool> {
    if server.is_lakewire {
        return Err("expected results are recorded from PostgreSQL, and this server is Lakewire".into());
    }
    if needs_lakewire(script) {
        return Ok(false);
    }
    let records: Vec<Record> = sqllogictest::parse_file(script)?;
    let simple = play(server, &records, Protocol::Simple).await?;
    let extended = play(server, &records, Protocol::Extended).await?;
    let answers = simple.into_iter().zip(extended).map(|(simple, extended)| simple.or(extended));

    let (mut text, mut includes) = (String::new(), 0);
    for (record, answer) in records.into_iter().zip(answers) {
        match (record, answer) {
            (Record::Injected(Injected::BeginInclude(_)), _) => includes += 1,
            (Record::Injected(Injected::EndInclude(_)), _) => includes -= 1,
            _ if includes > 0 => {}
            (record, Some(answer)) => writeln!(text, "{}", expecting(record, answer))?,
            (record, None) => writeln!(text, "{record}")?,
        }
    }
    let text = format!("{}\n", text.trim_end());
    let changed = text != std::fs::read_to_string(script)?;
    if changed {
        std::fs::write(script, text)?;
    }
    Ok(changed)
}

fn expecting(record: Record, mut answer: Answer) -> Record {
    let (is_query, sort_mode, label) = match &record {
        Record::Query { expected: QueryExpect::Results { sort_mode, label, .. }, .. } => {
            (true, *sort_mode, label.clone())
        }
        _ => (false, None, None),
    };
    let (Record::Statement { loc, conditions, connection, sql, retry, .. }
    | Record::Query { loc, conditions, connection, sql, retry, .. }) = record
    else {
        return record;
    };
    let types = match &mut answer {
        Answer::Rows(table) => {
            if sort_mode == Some(SortMode::RowSort) {
                table.rows.sort();
            }
            table.columns.iter().map(letter).collect()
        }
        _ => Vec::new(),
    };
    let expected = match &answer {
        Answer::Failed(failure) => StatementExpect::Error(ExpectedError::SqlState(failure.sqlstate.clone())),
        Answer::Done { .. } if !is_query => answer.count().map_or(StatementExpect::Ok, StatementExpect::Count),
        _ => {
            // The format wants a letter before any option.
            let types = if types.is_empty() { vec![DefaultColumnType::Text] } else { types };
            let expected = QueryExpect::Results { types, sort_mode, result_mode: None, label, results: answer.lines() };
            return Record::Query { loc, conditions, connection, sql, expected, retry };
        }
    };
    Record::Statement { loc, conditions, connection, sql, expected, retry }
}

fn letter(column: &Column) -> DefaultColumnType {
    match Type::from_oid(column.oid) {
        Some(Type::INT2 | Type::INT4 | Type::INT8) => DefaultColumnType::Integer,
        Some(Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC) => DefaultColumnType::FloatingPoint,
        _ => DefaultColumnType::Text,
    }
}
