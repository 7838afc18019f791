//! The rows of DESCRIBE HISTORY, DESCRIBE DETAIL and VACUUM DRY RUN.

use lakewire_catalog::{Arrangement, Effect, Id, PastVersion, Root};
use lakewire_values::{Result, Value};
use serde_json::json;

use super::Server;
use crate::runtime::Row;
use crate::transaction::Snapshot;

/// The committed ones, newest first.
pub(super) fn versions(Snapshot { storage, root, .. }: &Snapshot, table: Id, limit: Option<usize>) -> Result<Vec<Row>> {
    let row = |PastVersion { summary, operation, author, added, removed }| {
        let metrics = json!({ "numAddedFiles": added.0, "numAddedRows": added.1, "numRemovedFiles": removed.0, "numRemovedRows": removed.1 });
        let appends = summary.effect == Effect::Appends;
        vec![
            summary.version.into(),
            Value::Timestamp(summary.time),
            author.into(),
            operation.into(),
            appends.into(),
            metrics.to_string().into(),
        ]
    };
    Ok(storage.reader.history(table, root.version(table).unwrap_or(-1), limit)?.into_iter().map(row).collect())
}

pub(super) fn detail(snapshot: &Snapshot, table: Id) -> Result<Row> {
    let (root, files) = (&snapshot.root, snapshot.files(table)?);
    let relation = root.relation(table)?;
    let time_of = |version: i64| -> Result<Value<'static>> {
        Ok(snapshot
            .storage
            .reader
            .history(table, version, Some(1))?
            .pop()
            .map(|past| Value::Timestamp(past.summary.time))
            .into())
    };
    let names = |names: &[String]| Value::Array(names.iter().cloned().map(Value::from).collect());
    let clustering = if let Arrangement::Clustered(columns) = &relation.arrangement { &columns[..] } else { &[] };
    Ok(vec![
        "delta".into(),
        relation
            .attachment
            .as_ref()
            .map_or(relation.storage.map(|id| id.to_string()), |attached| {
                attached.metadata["id"].as_str().map(String::from)
            })
            .into(),
        root.full_name(table).into(),
        root.object(table)?.comment.clone().into(),
        snapshot.folder(table)?.to_string().into(),
        time_of(0)?,
        time_of(root.version(table).unwrap_or(-1))?,
        names(relation.arrangement.partition_columns()),
        names(clustering),
        (files.len() as i64).into(),
        files.iter().map(|file| file.bytes).sum::<i64>().into(),
        json!(relation.properties).to_string().into(),
    ])
}

pub(super) fn expired_files(server: &Server, root: &Root, tables: &[Id]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (table, home) in tables.iter().filter_map(|table| Some((*table, root.relation(*table).ok()?.home()?))) {
        let folder = server.transactions.folder(&home)?;
        rows.extend(
            server.maintenance.expired_files(table, &home)?.iter().map(|name| vec![format!("{folder}/{name}").into()]),
        );
    }
    Ok(rows)
}
