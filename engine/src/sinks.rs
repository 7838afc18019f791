//! Appending to a Delta table that others may write too, exactly once.
//!
//! The rows are written beside the table first, where nothing refers to them. Those files then commit in the catalog
//! with the flow's progress, as a [`Delivery`]. Only then are they added to the table, with a `txn` action that tells,
//! after a crash, whether that was done. So no input is ever read twice, and the query need not be repeatable.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::DataType;
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::{DeltaTable, DeltaTableError};
use futures::StreamExt;
use lakewire_catalog::{Arrangement, Body, DataFile, Delivery, Id, Kind, Object, Relation, split_url};
use lakewire_planner::{Column, IntoSql, columns};
use lakewire_values::text::same_name;
use lakewire_values::{Env, Error, Field, Result, bail, error};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde_json::json;
use url::Url;

use crate::cancel::Cancel;
use crate::cloud::store_failure;
use crate::files::{Site, convert_exactly, upload};
use crate::rows::Batches;
use crate::storage::{
    CHECKPOINT_INTERVAL, TableWriter, add_action, commit_text, create_folder, features, log_entry, put_if_absent,
};
use crate::transaction::{FileChanges, Snapshot};

/// The features that ask nothing of a writer that only appends, as long as the table does not use those in `UNKEPT`.
#[rustfmt::skip]
const HARMLESS_FEATURES: &[&str] = &[
    "appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors", "domainMetadata",
    "generatedColumns", "identityColumns", "invariants", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck",
    "variantType",
];
/// Marks in a table's metadata of rules that a sink would not keep.
const UNKEPT: &[&str] = &[
    "delta.constraints.",
    "delta.invariants",
    "delta.generationExpression",
    "delta.identity.",
    "delta.columnMapping.id",
];

pub(crate) struct OutsideTable {
    /// A URL, or a local folder.
    location: String,
    /// As the sink names it.
    written: String,
    url: Url,
    /// Over the whole bucket or disk.
    root: Arc<dyn ObjectStore>,
    prefix: object_store::path::Path,
    cancel: Cancel,
    now: i64,
}

/// A table's latest version.
struct Loaded {
    table: DeltaTable,
    version: i64,
    fields: Vec<(Field, bool)>,
    partitions: Vec<String>,
}

impl Loaded {
    fn layout(&self) -> String {
        json!({"columns": self.fields, "partitions": self.partitions}).to_string()
    }

    /// Whether files that were written for that layout suit this one, which may have gained columns.
    fn takes(&self, layout: &str) -> bool {
        let layout: serde_json::Value = serde_json::from_str(layout).unwrap_or_default();
        let columns: Vec<(Field, bool)> = serde_json::from_value(layout["columns"].clone()).unwrap_or_default();
        layout["partitions"] == json!(self.partitions)
            && self.fields.starts_with(&columns)
            && self.fields[columns.len()..].iter().all(|(_, nullable)| *nullable)
    }
}

impl OutsideTable {
    pub fn open(snapshot: &Snapshot, written: &str, cancel: &Cancel) -> Result<Self> {
        let site = Site::of(snapshot, written)?;
        let mut location = site.whole();
        let invalid = || error!(InvalidParameterValue, "\"{written}\" cannot be the location of a table");
        let (root, url, prefix): (Arc<dyn ObjectStore>, _, _) = match site.store.zip(split_url(&location)) {
            Some((store, (_, key))) => (store, Url::parse(&location).ok(), object_store::path::Path::parse(key)),
            None => {
                let folder = site.bounds.resolve(Path::new(&location))?;
                site.bounds.resolve(&folder.join("_delta_log"))?;
                create_folder(&folder).map_err(|cause| Error::io(format_args!("create \"{written}\""), &cause))?;
                location = folder.to_string_lossy().into_owned();
                (
                    Arc::new(LocalFileSystem::new()),
                    Url::from_directory_path(&folder).ok(),
                    object_store::path::Path::from_absolute_path(&folder),
                )
            }
        };
        let (url, prefix) = url.zip(prefix.ok()).ok_or_else(invalid)?;
        Ok(Self {
            location,
            written: written.to_owned(),
            url,
            root,
            prefix,
            cancel: cancel.clone(),
            now: snapshot.core.clock.now().timestamp_micros(),
        })
    }

    fn local_folder(&self) -> Option<&Path> {
        split_url(&self.location).is_none().then(|| Path::new(&self.location))
    }

    fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.root.clone(), self.prefix.clone()))
    }

    fn unreadable(&self, cause: DeltaTableError) -> Error {
        let cause = object_store::Error::Generic { store: "Delta", source: cause.into() };
        store_failure(format_args!("read the Delta table at \"{}\"", self.location), &cause)
    }

    fn load(&self) -> Result<Option<Loaded>> {
        // The library would log an error for a table that is yet to be made.
        if self.cancel.wait(self.store().list(Some(&"_delta_log".into())).next())?.is_none() {
            return Ok(None);
        }
        let mut table =
            DeltaTable::new(default_logstore(self.store(), self.root.clone(), &self.url, &StorageConfig::default()));
        match self.cancel.wait(table.load())? {
            Err(DeltaTableError::NotATable(_)) => return Ok(None),
            loaded => loaded.map_err(|cause| self.unreadable(cause))?,
        }
        let state = table.snapshot().map_err(|cause| self.unreadable(cause))?;
        let (protocol, metadata) = (json!(state.protocol()), json!(state.metadata()).to_string());
        let features =
            protocol["writerFeatures"].as_array().into_iter().flatten().filter_map(|feature| feature.as_str());
        let unknown = features.filter(|feature| !HARMLESS_FEATURES.contains(feature));
        if let Some(feature) = unknown.chain(UNKEPT.iter().copied().filter(|mark| metadata.contains(mark))).next() {
            return Err(Error::unsupported(format!(
                "writing to the table at \"{}\", which uses {},",
                self.location,
                feature.trim_end_matches('.')
            )));
        }
        let field = |field: &Arc<datafusion::arrow::datatypes::Field>| {
            let ty = columns::sql_type(field.data_type()).filter(|_| *field.data_type() != DataType::Int8);
            let ty = ty.ok_or_else(|| {
                Error::unsupported(format!("the type of the column \"{}\" of a sink's table", field.name()))
            })?;
            Ok((Field::new(field.name(), ty), field.is_nullable()))
        };
        let fields = state.snapshot().arrow_schema().fields().iter().map(field).collect::<Result<_>>()?;
        let (version, partitions) = (state.version() as i64, state.metadata().partition_columns().to_vec());
        Ok(Some(Loaded { table, version, fields, partitions }))
    }

    /// Says whether the version was still free.
    fn put_version(&self, version: i64, actions: String) -> Result<bool> {
        let name = format!("_delta_log/{version:020}.json");
        let action = format!("write \"{}/{name}\"", self.location);
        match self.local_folder() {
            Some(folder) => match put_if_absent(&folder.join(name), &actions) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
                written => written.map(|()| true).map_err(|cause| Error::io(action, &cause)),
            },
            None => {
                match self.cancel.wait(self.store().put_opts(&name.into(), actions.into(), PutMode::Create.into()))? {
                    Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                    written => written.map(|_| true).map_err(|cause| store_failure(action, &cause)),
                }
            }
        }
    }

    fn load_or_create(&self, sink: &Relation) -> Result<Loaded> {
        if let Some(loaded) = self.load()? {
            return Ok(loaded);
        }
        let body = Body::Relation(Box::new(Relation { columns: sink.columns.clone(), ..Relation::new(Kind::Table) }));
        let table =
            Object { id: Id::PUBLIC, parent: Id::PUBLIC, name: String::new(), owner: Id::PUBLIC, comment: None, body };
        let changes = FileChanges::default().as_version(&table, 0, self.now);
        self.put_version(0, log_entry(None, &table, "CREATE TABLE", Some(features(&table)), &changes))?;
        self.load()?
            .ok_or_else(|| error!(IoError, "the Delta table at \"{}\" vanished as it was created", self.location))
    }

    /// Writes rows beside the table, which is created with the sink's columns if it is absent.
    pub fn prepare(
        &self,
        sink: &Relation,
        columns: &[Column],
        mut rows: Batches,
        number: u64,
        env: &Env,
    ) -> Result<Delivery> {
        let loaded = self.load_or_create(sink)?;
        if let Some(extra) =
            columns.iter().find(|column| loaded.fields.iter().all(|(field, _)| !same_name(&field.name, &column.name)))
        {
            return Err(error!(
                UndefinedColumn,
                "the Delta table at \"{}\" has no column \"{}\"", self.location, extra.name
            )
            .with_hint("Add it to the table, or leave it out of the sink's query."));
        }
        let scratch = self
            .local_folder()
            .is_none()
            .then(tempfile::tempdir)
            .transpose()
            .map_err(|cause| Error::io("create a scratch folder", &cause))?;
        let folder: PathBuf = scratch.as_ref().map_or(Path::new(&self.location), |scratch| scratch.path()).into();
        let arrangement = if loaded.partitions.is_empty() {
            Arrangement::AsWritten
        } else {
            Arrangement::Partitioned(loaded.partitions.clone())
        };
        let mut writer = TableWriter::new(folder.clone(), &arrangement);
        while let Some(batch) = self.cancel.wait(rows.next())?.transpose()? {
            writer.write(&fitted(&batch, columns, &loaded.fields, env)?)?;
        }
        let files: Vec<DataFile> = writer.finish()?.into_iter().map(Arc::unwrap_or_clone).collect();
        files.iter().filter(|_| scratch.is_some()).try_for_each(|file| self.upload(&folder, &file.path))?;
        Ok(Delivery { location: self.written.clone(), number, layout: loaded.layout(), files })
    }

    fn upload(&self, folder: &Path, name: &str) -> Result<()> {
        let file = std::fs::File::open(folder.join(name)).map_err(|cause| Error::io("read a scratch file", &cause))?;
        upload(file, self.store(), name.into(), &self.location, &self.cancel)
    }

    /// Adds the files to the table, unless that has been done.
    pub fn deliver(&self, delivery: &Delivery, application: &str) -> Result<()> {
        let stuck = |cause: &str| {
            error!(
                ObjectNotInPrerequisiteState,
                "the rows that were written for the Delta table at \"{}\" cannot be added, since {cause}",
                self.location
            )
            .with_hint("Put it back as it was. Or drop the sink and create it again, to send everything anew.")
        };
        loop {
            let loaded = self.load()?.ok_or_else(|| stuck("it is gone"))?;
            let state = loaded.table.snapshot().map_err(|cause| self.unreadable(cause))?;
            let last = self.cancel.wait(state.transaction_version(loaded.table.log_store().as_ref(), application))?;
            if last.map_err(|cause| self.unreadable(cause))? == Some(delivery.number as i64) {
                return Ok(());
            }
            if !loaded.takes(&delivery.layout) {
                return Err(stuck("its columns have changed"));
            }
            for file in &delivery.files {
                match self.cancel.wait(self.store().head(&file.path.as_str().into()))? {
                    Err(object_store::Error::NotFound { .. }) => return Err(stuck("their files were removed")),
                    found => {
                        drop(found.map_err(|cause| store_failure(format_args!("read \"{}\"", self.location), &cause))?)
                    }
                }
            }
            let (version, millis) = (loaded.version + 1, self.now / 1000);
            let mark = json!({"txn": {"appId": application, "version": delivery.number, "lastUpdated": millis}});
            let actions = delivery.files.iter().map(|file| add_action(file, millis, true)).chain([mark]);
            if self.put_version(version, commit_text("STREAMING UPDATE", millis, actions))? {
                return self.checkpoint_if_due(loaded.table, version);
            }
        }
    }

    /// Only readers need one, so a failure costs them time and nothing else.
    fn checkpoint_if_due(&self, mut table: DeltaTable, version: i64) -> Result<()> {
        let checkpoint = async {
            table.load().await?;
            deltalake_core::protocol::checkpoints::create_checkpoint(&table, None).await
        };
        if version % CHECKPOINT_INTERVAL == 0
            && let Err(cause) = self.cancel.wait(checkpoint)?
        {
            tracing::warn!("could not write a checkpoint: {}", self.unreadable(cause));
        }
        Ok(())
    }
}

/// A query's rows as the table's columns, by name.
fn fitted(batch: &RecordBatch, given: &[Column], fields: &[(Field, bool)], env: &Env) -> Result<RecordBatch> {
    let given: BTreeMap<_, _> = given
        .iter()
        .zip(batch.columns())
        .map(|(column, values)| (column.name.to_lowercase(), (&column.ty, values)))
        .collect();
    let column = |(field, nullable): &(Field, bool)| {
        let values = match given.get(&field.name.to_lowercase()) {
            Some((ty, values)) => {
                let stored = columns::sql_type(&columns::stored_type(ty))
                    .ok_or_else(|| Error::internal("a stored form has no type"))?;
                let converted =
                    columns::to_stored(values, ty).and_then(|values| convert_exactly(&values, &stored, &field.ty, env));
                converted
                    .map_err(|error| error.map_message(|message| format!("column \"{}\": {message}", field.name)))?
            }
            None => new_null_array(&columns::arrow_type(&field.ty), batch.num_rows()),
        };
        if !nullable && values.null_count() > 0 {
            bail!(
                NotNullViolation,
                "null value in column \"{}\" of the sink's table violates not-null constraint",
                field.name
            );
        }
        Ok(values)
    };
    let schema = columns::schema(&fields.iter().map(|(field, _)| field.clone()).collect::<Vec<_>>());
    RecordBatch::try_new(schema, fields.iter().map(column).collect::<Result<_>>()?).sql()
}
