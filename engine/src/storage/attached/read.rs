//! Reading the files of an attached table, which may lack columns, name them otherwise, and hold deleted rows.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Float32Type, Float64Type, SchemaRef, TimeUnit};
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{PARQUET_FIELD_ID_META_KEY, ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt};
use lakewire_catalog::{Attachment, DataFile, Listing};
use lakewire_planner::{IntoSql, Source};
use lakewire_values::text::same_name;
use lakewire_values::{Error, Field, Result, Type, error};
use object_store::{ObjectStore, ObjectStoreExt};
use roaring::RoaringTreemap;

use super::schema::{Node, Table};
use crate::runtime::{Batches, Cancel, task_failure};
use crate::storage::legacy_calendar::LegacyCalendar;
use crate::storage::{ChangeKind, Folder, Kernel, key, parquet_batch_rows, statistics_of};

/// Enough for most footers, which saves a request.
const FOOTER_BYTES: usize = 64 << 10;

/// The part of a scan's condition that statistics and partition values can answer.
pub(crate) struct FileFilter {
    pub columns: SchemaRef,
    pub predicate: Arc<dyn PhysicalExpr>,
}

impl FileFilter {
    /// For each file, whether it may have a row that meets the condition.
    pub fn may_match(&self, folder: &Folder, attachment: &Attachment, files: &[Arc<DataFile>]) -> Result<Vec<bool>> {
        let reader = FileReader::new(folder, attachment, self.columns.clone())?;
        let known = files.iter().map(|file| reader.statistics(file).map(Arc::new)).collect::<Result<_>>()?;
        let skipping = PruningPredicateBuilder::new()
            .with_file_schema(self.columns.clone())
            .try_build(self.predicate.clone())
            .sql()?;
        skipping.prune(&PrunableStatistics::new(known, self.columns.clone())).sql()
    }
}

pub(crate) struct FileReader {
    kernel: Kernel,
    schema: SchemaRef,
    /// For each field, how it is stored, and whether that is in the log.
    columns: Vec<(Node, bool)>,
}

impl FileReader {
    /// The schema has some of the table's columns, and perhaps the one that change files add.
    pub fn new(folder: &Folder, attachment: &Attachment, schema: SchemaRef) -> Result<Self> {
        let table = Table::of(attachment)?;
        let column = |field: &FieldRef| match table.columns.iter().find(|node| node.field.name == *field.name()) {
            Some(node) => (node.clone(), table.is_partition(field.name())),
            None => {
                let (name, parts) = (field.name().clone(), Vec::new());
                (
                    Node {
                        field: Field::new(&name, Type::Text),
                        nullable: true,
                        stored_name: name,
                        stored_id: None,
                        parts,
                    },
                    false,
                )
            }
        };
        Ok(Self { kernel: Kernel::new(folder)?, columns: schema.fields().iter().map(column).collect(), schema })
    }

    /// The value that all of a file's rows have in a column, if the log gives one.
    fn constant(&self, file: &DataFile, index: usize) -> Result<Option<ScalarValue>> {
        let ((node, is_partition), ty) = (&self.columns[index], self.schema.field(index).data_type());
        if let Some(change) = file.listing.as_ref().and_then(|listing| listing.change.as_ref())
            && node.field.name == Source::CHANGE_COLUMNS[0]
        {
            let kind = if change.are_deleted { ChangeKind::Delete } else { ChangeKind::Insert };
            return Ok(Some(ScalarValue::Utf8View(Some(kind.name().into()))));
        }
        if !is_partition {
            return Ok(None);
        }
        let given = file.partition.iter().find(|(name, _)| same_name(name, &node.stored_name));
        let text = given.and_then(|(_, value)| value.as_deref()).filter(|value| !value.is_empty());
        let value = conform(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), node, ty)?;
        ScalarValue::try_from_array(&value, 0).map(Some).sql()
    }

    /// Bounds that hold for the file's rows, though other writers cut strings and times short.
    fn statistics(&self, file: &DataFile) -> Result<Statistics> {
        let stored = self
            .columns
            .iter()
            .zip(self.schema.fields())
            .map(|((node, _), field)| (node.stored_name.as_str(), field.data_type()));
        let mut statistics = statistics_of(file, stored);
        // The counts take in the deleted rows, so they are used only to say that a partition's value is NULL or is not.
        statistics.num_rows = Precision::Exact(1);
        for (index, column) in statistics.column_statistics.iter_mut().enumerate() {
            let max = column.max_value.get_value().cloned().map(|max| match max {
                ScalarValue::Utf8View(Some(text)) => ScalarValue::Utf8View(Some(format!("{text}{}", char::MAX))),
                ScalarValue::TimestampMicrosecond(Some(time), zone) => {
                    ScalarValue::TimestampMicrosecond(Some(time + 999), zone)
                }
                other => other,
            });
            let (constant, unknown) =
                (self.constant(file, index)?, ScalarValue::try_new_null(self.schema.field(index).data_type()).sql()?);
            let bound = |stated: Option<ScalarValue>| {
                // The log does not say in which calendar a bound is.
                let stated = stated.filter(|bound| !LegacyCalendar::may_differ(bound));
                Precision::Exact(constant.clone().or(stated).unwrap_or_else(|| unknown.clone()))
            };
            *column = ColumnStatistics::new_unknown()
                .with_min_value(bound(column.min_value.get_value().cloned()))
                .with_max_value(bound(max))
                .with_null_count(
                    constant.as_ref().map_or(Precision::Absent, |value| Precision::Exact(value.is_null().into())),
                );
        }
        Ok(statistics)
    }

    /// The rows that are the table's, in their order.
    pub async fn read(self: Arc<Self>, file: Arc<DataFile>) -> Result<Batches> {
        let (folder, path) = (self.kernel.folder.clone(), file.path.clone());
        let failure = move |cause| unreadable(&folder, &path, cause);
        let mut input = Input::new(&self.kernel.folder, &file.path, file.bytes)?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let mut metadata = ArrowReaderMetadata::load_async(&mut input, options.clone()).await.map_err(&failure)?;
        // Spark's timestamps would wrap around after 2262 if they were read as nanoseconds.
        if let Some(schema) =
            Int96Coercer::new(metadata.parquet_schema(), metadata.schema(), &TimeUnit::Microsecond).coerce()
        {
            metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options.with_schema(schema.into()))
                .map_err(&failure)?;
        }
        let calendar = LegacyCalendar::of(metadata.metadata().file_metadata());
        let constants = (0..self.columns.len()).map(|index| self.constant(&file, index)).collect::<Result<Vec<_>>>()?;
        let stored = self.columns.iter().zip(&constants).filter(|(_, constant)| constant.is_none());
        let wanted = stored.filter_map(|((node, _), _)| place(metadata.schema().fields(), node));
        let (mask, rows) = (
            ProjectionMask::roots(metadata.parquet_schema(), wanted),
            metadata.metadata().file_metadata().num_rows() as u64,
        );
        let batch_rows = parquet_batch_rows(metadata.metadata());
        let mut builder = ParquetRecordBatchStreamBuilder::new_with_metadata(input, metadata)
            .with_projection(mask)
            .with_batch_size(batch_rows);
        if let Some(listing) =
            file.listing.clone().filter(|listing| listing.deleted.is_some() || listing.change.is_some())
        {
            let kernel = self.kernel.clone();
            builder = builder.with_row_selection(
                tokio::task::spawn_blocking(move || selection(&kernel, &listing, rows))
                    .await
                    .map_err(task_failure)??,
            );
        }
        let batches = builder.build().map_err(&failure)?;
        let finish = move |batch: ParquetResult<RecordBatch>| -> Result<RecordBatch> {
            let mut batch = batch.map_err(&failure)?;
            if let Some(calendar) = &calendar {
                let in_file = |error: Error| error.with_context(format!("file \"{}\"", file.path));
                batch = calendar.rebase(&batch).map_err(in_file)?;
            }
            self.conformed(&batch, &constants)
        };
        Ok(batches.map(finish).boxed())
    }

    fn conformed(&self, batch: &RecordBatch, constants: &[Option<ScalarValue>]) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let column = |((field, (node, _)), constant): ((&FieldRef, &(Node, bool)), &Option<ScalarValue>)| match constant
        {
            Some(value) => value.to_array_of_size(rows).sql(),
            None => part(batch.schema_ref().fields(), batch.columns(), rows, node, field.data_type()),
        };
        let columns =
            self.schema.fields().iter().zip(&self.columns).zip(constants).map(column).collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )
        .sql()
    }
}

fn selection(kernel: &Kernel, listing: &Listing, rows: u64) -> Result<RowSelection> {
    let mut kept = RoaringTreemap::new();
    kept.insert_range(0..rows);
    if let Some(among) = listing.change.as_ref().and_then(|change| change.among.as_ref()) {
        kept &= kernel.rows_in(among)?;
    }
    if let Some(deleted) = &listing.deleted {
        kept -= kernel.rows_in(deleted)?;
    }
    Ok(RowSelection::from_consecutive_ranges(kept.iter().map(|row| row as usize..row as usize + 1), rows as usize))
}

fn place(fields: &Fields, node: &Node) -> Option<usize> {
    let id = |field: &FieldRef| field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i64>().ok();
    match node.stored_id {
        Some(sought) if fields.iter().any(|field| id(field).is_some()) => {
            fields.iter().position(|field| id(field) == Some(sought))
        }
        _ => fields.iter().position(|field| same_name(field.name(), &node.stored_name)),
    }
}

/// A file from before a column was added has NULL for it.
fn part(fields: &Fields, arrays: &[ArrayRef], rows: usize, node: &Node, ty: &DataType) -> Result<ArrayRef> {
    place(fields, node).map_or_else(|| Ok(new_null_array(ty, rows)), |index| conform(&arrays[index], node, ty))
}

fn conform(array: &ArrayRef, node: &Node, ty: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), ty, &node.parts[..]) {
        (DataType::Struct(found), DataType::Struct(fields), nodes) => {
            let (arrays, rows) = (array.as_struct().columns(), array.len());
            let parts =
                nodes.iter().zip(fields).map(|(node, field)| part(found, arrays, rows, node, field.data_type()));
            Arc::new(
                StructArray::try_new_with_length(
                    fields.clone(),
                    parts.collect::<Result<_>>()?,
                    array.nulls().cloned(),
                    rows,
                )
                .sql()?,
            )
        }
        (DataType::List(_), DataType::List(element), [node]) => {
            let list = array.as_list::<i32>();
            let values = conform(list.values(), node, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), values, list.nulls().cloned()).sql()?)
        }
        (DataType::Map(..), DataType::Map(entry, _), nodes) if let DataType::Struct(fields) = entry.data_type() => {
            let map = array.as_map();
            let sides = map
                .entries()
                .columns()
                .iter()
                .zip(nodes)
                .zip(fields)
                .map(|((side, node), field)| conform(side, node, field.data_type()));
            let entries = StructArray::try_new(fields.clone(), sides.collect::<Result<_>>()?, None).sql()?;
            Arc::new(
                MapArray::try_new(entry.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false).sql()?,
            )
        }
        _ => {
            let cast = cast_with_options(array, ty, &CastOptions { safe: false, ..CastOptions::default() });
            let cast = cast.map_err(|cause| {
                error!(DataCorrupted, "a value of \"{}\" is no {}: {cause}", node.field.name, node.field.ty)
            })?;
            // Only one form of NaN sorts last.
            match ty {
                DataType::Float32 => Arc::new(
                    cast.as_primitive::<Float32Type>()
                        .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x }),
                ),
                DataType::Float64 => Arc::new(
                    cast.as_primitive::<Float64Type>()
                        .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }),
                ),
                _ => cast,
            }
        }
    })
}

/// For a file that the log has no statistics of. `None` if it is gone.
pub(crate) fn count_rows(folder: &Folder, name: &str, bytes: i64) -> Result<Option<i64>> {
    let mut input = Input::new(folder, name, bytes)?;
    match Cancel::never().wait(input.get_metadata(None))?.map_err(|cause| unreadable(folder, name, cause)) {
        Err(error) if error.state() == lakewire_values::SqlState::UndefinedFile => Ok(None),
        metadata => Ok(Some(metadata?.file_metadata().num_rows())),
    }
}

fn unreadable(folder: &Folder, name: &str, cause: ParquetError) -> Error {
    let action = format!("read \"{folder}/{name}\"");
    match &cause {
        ParquetError::External(cause) if let Some(cause) = cause.downcast_ref() => {
            crate::storage::cloud::store_failure(action, cause)
        }
        _ => error!(DataCorrupted, "could not {action}: {cause}"),
    }
}

struct Input {
    store: Arc<dyn ObjectStore>,
    key: object_store::path::Path,
    bytes: u64,
}

impl Input {
    fn new(folder: &Folder, name: &str, bytes: i64) -> Result<Self> {
        Ok(Self { store: folder.store()?, key: key(name)?, bytes: bytes as u64 })
    }
}

impl AsyncFileReader for Input {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.store.get_range(&self.key, range).map_err(|cause| ParquetError::External(cause.into())).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.store.get_ranges(&self.key, &ranges).await.map_err(|cause| ParquetError::External(cause.into())) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let bytes = self.bytes;
        ParquetMetaDataReader::new()
            .with_prefetch_hint(Some(FOOTER_BYTES))
            .load_and_finish(self, bytes)
            .map_ok(Arc::new)
            .boxed()
    }
}
