//! Delta's change data files, which hold the rows that a version changed, each with the kind of its change.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use lakewire_catalog::{Arrangement, DataFile, Kind, Relation};
use lakewire_planner::{IntoSql, Source};
use lakewire_values::{Error, Result};

use super::{Files, TableWriter};
use crate::files::BATCH_ROWS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeKind {
    Insert,
    Delete,
    BeforeUpdate,
    AfterUpdate,
}

impl ChangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Delete => "delete",
            Self::BeforeUpdate => "update_preimage",
            Self::AfterUpdate => "update_postimage",
        }
    }
}

/// Nobody reads the changes of a state, and a table with a column of the added one's name can have none.
pub(crate) fn has_change_files(relation: &Relation) -> bool {
    relation.kind != Kind::State && relation.position(Source::CHANGE_COLUMNS[0]).is_none()
}

pub(crate) struct ChangeWriter(TableWriter);

impl ChangeWriter {
    pub fn new(folder: PathBuf, relation: &Relation) -> Self {
        let is_partitioned = !relation.arrangement.partition_columns().is_empty();
        let arrangement = if is_partitioned { &relation.arrangement } else { &Arrangement::AsWritten };
        Self(TableWriter::with_prefix(folder, arrangement, "_change_data/cdc"))
    }

    /// The rows are in their stored forms, and there is a kind for each.
    pub fn write(&mut self, rows: &RecordBatch, kinds: impl Iterator<Item = ChangeKind>) -> Result<()> {
        let kinds = Arc::new(StringViewArray::from_iter_values(kinds.take(rows.num_rows()).map(ChangeKind::name)));
        let fields = rows.schema_ref().fields().iter().map(|field| field.as_ref().clone());
        let schema = Schema::new(Vec::from_iter(fields.chain([Field::new(
            Source::CHANGE_COLUMNS[0],
            DataType::Utf8View,
            true,
        )])));
        self.0.write(&RecordBatch::try_new(Arc::new(schema), [rows.columns(), &[kinds]].concat()).sql()?)
    }

    pub fn finish(self) -> Result<Files> {
        self.0.finish()
    }

    /// The change files that say that all of a data file's rows came, or went.
    pub fn of_file(folder: &Path, relation: &Relation, file: &DataFile, kind: ChangeKind) -> Result<Files> {
        let (path, mut writer) = (folder.join(&file.path), Self::new(folder.to_owned(), relation));
        let input =
            File::open(&path).map_err(|cause| Error::io(format_args!("open \"{}\"", path.display()), &cause))?;
        for batch in ParquetRecordBatchReader::try_new(input, BATCH_ROWS).sql()? {
            writer.write(&batch.sql()?, std::iter::repeat(kind))?;
        }
        writer.finish()
    }
}
