//! Showing an update as it runs.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::{Duration, Instant};

use lakewire_values::Result;

use crate::client::literal;
use crate::link::Link;
use crate::server::stop_signal;
use crate::table::{Table, print};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

const PROGRESS: &str = "\
SELECT dataset, status, technique, rows_written AS rows, rows_dropped AS dropped, expectations_passed AS passed,
       expectations_failed AS failed, round(extract(epoch FROM duration), 2) AS seconds, error
FROM system.pipelines.progress";

/// Runs `refresh` over one link, and follows it over the other.
pub async fn run(worker: &Link, watcher: &Link, pipeline: &str, refresh: &str) -> Result<()> {
    let first_cell = |table: Table| table.rows.into_iter().flatten().next().unwrap_or_default();
    let own = format!("WHERE pipeline = {}", literal(pipeline));
    let earlier = first_cell(watcher.query(&format!("SELECT update_id FROM system.pipelines.progress {own}")).await?);
    let progress = format!("{PROGRESS} {own} AND update_id <> {} ORDER BY position", literal(&earlier));
    let cancel = format!("SELECT pg_cancel_backend({})", first_cell(worker.query("SELECT pg_backend_pid()").await?));

    let (started, mut screen) = (Instant::now(), Screen::default());
    let (mut update, mut stop, mut is_stopping) = (pin!(worker.query(refresh)), pin!(stop_signal()?), false);
    let outcome = loop {
        tokio::select! {
            outcome = &mut update => break outcome,
            () = &mut stop, if !is_stopping => is_stopping = watcher.query(&cancel).await.map(|_| true)?,
            () = tokio::time::sleep(BETWEEN_LOOKS) => drop(screen.show(watcher.query(&progress).await?, false)?),
        }
    };
    // If the server has gone, the update's own error says more.
    if let Ok(table) = watcher.query(&progress).await {
        screen.show(table, true)?.iter().skip(1).for_each(|failure| eprintln!("lakewire: {failure}"));
    }
    outcome?;
    print(&format!("The pipeline {pipeline} is up to date, after {:.2} s.", started.elapsed().as_secs_f64()))
}

/// A terminal gets one table that is drawn again and again. Anything else gets a line for each change.
#[derive(Default)]
struct Screen {
    shown: Table,
}

impl Screen {
    /// Gives the errors, which are too long for the table.
    fn show(&mut self, mut table: Table, is_last: bool) -> Result<Vec<String>> {
        table.names.pop();
        let error = |row: &mut Vec<String>| {
            row.pop().filter(|error| !error.is_empty()).map(|error| format!("{}: {error}", row[0]))
        };
        let errors = table.rows.iter_mut().filter_map(error).collect();
        if table.rows.is_empty() {
            return Ok(errors);
        }
        if io::stdout().is_terminal() {
            let lines = if self.shown.rows.is_empty() { 0 } else { self.shown.rows.len() + 3 };
            // Up a line and clear it, for each of the last table's.
            print(&format!("{}{table}", "\x1b[F\x1b[K".repeat(lines)))?;
        } else {
            let is_news =
                |row: &&Vec<String>| row[1] != "QUEUED" && self.shown.rows.iter().all(|old| old[..2] != row[..2]);
            table.rows.iter().filter(is_news).try_for_each(|row| print(&format!("{} is {}", row[0], row[1])))?;
            is_last.then(|| print(&format!("\n{table}"))).transpose()?;
        }
        self.shown = table;
        Ok(errors)
    }
}
