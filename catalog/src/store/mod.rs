//! The catalog's durable form. One SQLite transaction here is the commit point of every Lakewire transaction.

mod history;
mod reader;
mod records;
mod writer;

use std::path::Path;
use std::time::Duration;

use lakewire_values::{Error, Result, SqlState, bail};
use rusqlite::{Connection, ErrorCode};

pub use history::*;
pub use reader::Reader;
pub use records::*;
pub use writer::{CommitError, Store};

/// Applied in order. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("../../migrations/0001_initial.sql")];

const EXPIRED_REFRESHES: &str = "FROM refreshes AS old WHERE time < ?1 AND (
    NOT EXISTS (SELECT 1 FROM objects WHERE id = old.object)
    OR EXISTS (SELECT 1 FROM refreshes WHERE object = old.object AND succeeded >= old.succeeded AND id > old.id))";

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path).map_err(failure)?;
    connection.busy_timeout(Duration::from_secs(30)).map_err(failure)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// The format is the count of migrations applied.
fn known_format(connection: &Connection) -> Result<u32> {
    let applied: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
    if applied as usize > MIGRATIONS.len() {
        bail!(FeatureNotSupported, "the data directory has format {applied}, which needs a newer Lakewire");
    }
    Ok(applied)
}

fn migrate(connection: &mut Connection) -> Result<()> {
    let applied = known_format(connection)?;
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        .map_err(failure)?;
    for (version, migration) in (1u32..).zip(MIGRATIONS).skip(applied as usize) {
        let transaction = connection.transaction().map_err(failure)?;
        transaction.execute_batch(migration).map_err(failure)?;
        transaction.pragma_update(None, "user_version", version).map_err(failure)?;
        transaction.commit().map_err(failure)?;
    }
    Ok(())
}

fn failure(cause: rusqlite::Error) -> Error {
    let state = match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => SqlState::DiskFull,
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => SqlState::DataCorrupted,
        _ => SqlState::IoError,
    };
    Error::new(state, format!("could not use the catalog: {cause}"))
}

/// A column that holds a value as JSON.
struct Json<T>(T);

impl<T: serde::Serialize> rusqlite::ToSql for Json<T> {
    fn to_sql(&self, slot: rusqlite::types::Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        slot.assign_transient_text(text.map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))?)
    }
}

impl<T: serde::de::DeserializeOwned> rusqlite::types::FromSql for Json<T> {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Json).map_err(rusqlite::types::FromSqlError::other)
    }
}
