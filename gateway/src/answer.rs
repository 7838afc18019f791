//! Running SQL in a session of this process, with the rows as text.

use lakewire_engine::{Batch, Format, Outcome, Session};
use lakewire_values::{Result, bail};
use serde::Serialize;

type Row = Vec<Option<String>>;

#[derive(Default, Serialize)]
pub struct Answer {
    pub names: Vec<String>,
    pub rows: Vec<Row>,
    /// Whether rows were left out for their size.
    pub truncated: bool,
}

/// The statements share one transaction. The answer is that of the last one with rows, up to about `most_bytes`.
pub async fn run(session: &Session, sql: &str, most_bytes: usize) -> Result<Answer> {
    let outcome = run_each(session, sql, most_bytes).await;
    if let Err(error) = &outcome {
        session.fail(error).await;
    }
    session.rest();
    outcome
}

async fn run_each(session: &Session, sql: &str, most_bytes: usize) -> Result<Answer> {
    let mut answer = Answer::default();
    for statement in session.parse(sql.to_owned()).await? {
        let rows = match session.execute(statement, Default::default()).await? {
            Outcome::Done(_) => continue,
            Outcome::Rows(rows) => rows,
            Outcome::CopyIn(_) | Outcome::CopyOut(_) => {
                bail!(FeatureNotSupported, "COPY to or from a client needs a PostgreSQL connection")
            }
        };
        answer =
            Answer { names: rows.columns().iter().map(|column| column.name.clone()).collect(), ..Answer::default() };
        let (width, mut bytes) = (answer.names.len(), 0);
        let mut batches = rows.encode(move |batch| texts(batch, width));
        'reading: while let Some(rows) = batches.next().await? {
            for row in rows {
                answer.truncated = bytes > most_bytes;
                if answer.truncated {
                    break 'reading;
                }
                bytes +=
                    size_of::<Row>() + size_of_val(&row[..]) + row.iter().flatten().map(String::len).sum::<usize>();
                answer.rows.push(row);
            }
        }
    }
    session.sync().await.map(|()| answer)
}

fn texts(batch: &Batch, width: usize) -> Result<Vec<Row>> {
    let mut cells = batch.cells();
    let mut text = |row, column| {
        let mut bytes = Vec::new();
        let is_present = cells.write(row, column, Format::Text, &mut bytes)?;
        Ok(is_present.then(|| String::from_utf8_lossy(&bytes).into_owned()))
    };
    (0..batch.rows()).map(|row| (0..width).map(|column| text(row, column)).collect()).collect()
}
