//! Sends a script's records to a server.

use std::collections::HashMap;

use sqllogictest::{Condition, Connection};

use super::Record;
use crate::answer::{Answer, SEPARATOR};
use crate::server::{Database, Server, Session};
use crate::wire::Request;
use crate::{Protocol, Result};

/// Stands for the name of the scratch database, in SQL and in results.
const DATABASE: &str = "__DATABASE__";

/// Runs a script in a new database. Each record that ran has an answer, at its own index.
pub(super) async fn play(server: &Server, records: &[Record], protocol: Protocol) -> Result<Vec<Option<Answer>>> {
    let labels = [server.label().to_owned(), protocol.to_string()];
    let applies = |condition: &Condition| match condition {
        Condition::OnlyIf { label } => labels.contains(label),
        Condition::SkipIf { label } => !labels.contains(label),
    };
    let play = async |database: &Database| {
        let mut sessions: HashMap<&Connection, Session> = HashMap::new();
        let mut answers = Vec::new();
        for record in records {
            answers.push(match record {
                Record::Statement { conditions, connection, sql, retry: None, .. }
                | Record::Query { conditions, connection, sql, retry: None, .. } => {
                    if conditions.iter().all(applies) {
                        let session = sessions.entry(connection).or_insert_with(|| database.session());
                        let answer = session.ask(&request(&sql.replace(DATABASE, &database.name)), protocol).await?;
                        Some(anonymous(answer, &database.name))
                    } else {
                        None
                    }
                }
                Record::Comment(_)
                | Record::Newline
                | Record::Condition(_)
                | Record::Connection(_)
                | Record::Include { .. }
                | Record::Injected(_) => None,
                other => return Err(format!("this runner has no such directive: {other}").into()),
            });
        }
        Ok(answers)
    };
    server.with_database(play).await
}

/// Splits off a last line of `-- bind a | b`, or the lines of data between a COPY and `\.`.
fn request(text: &str) -> Request {
    if let Some((sql, input)) = text.strip_suffix("\\.").and_then(|text| text.split_once('\n')) {
        return Request { input: input.to_owned(), ..sql.into() };
    }
    let Some((sql, values)) = text.split_once("\n-- bind ") else { return text.into() };
    let parameters = values.split(SEPARATOR).map(|value| (value != "NULL").then(|| value.to_owned())).collect();
    Request { parameters, ..sql.into() }
}

fn anonymous(mut answer: Answer, database: &str) -> Answer {
    if let Answer::Rows(table) = &mut answer {
        for cell in table.rows.iter_mut().flatten() {
            *cell = cell.replace(database, DATABASE);
        }
    }
    answer
}
