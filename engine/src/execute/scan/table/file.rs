//! Reading one data file: its footer, which of its row groups may match, and one column of one of them.

use std::collections::HashSet;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::*;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::statistics::Statistics;
use lakewire_catalog::DataFile;
use lakewire_planner::IntoSql;
use lakewire_values::{Result, error};

use super::Table;
use super::compact::{compact_type, compacted};
use crate::storage::cloud::store_failure;
use crate::storage::key;

/// Enough for most footers.
const TAIL_BYTES: u64 = 64 << 10;
/// Text that takes less than this for each row has few distinct values.
const REPEATED_BYTES: i64 = 4;

/// A row group whose pages unpack to more than this is decoded in parts. Only a table of wide rows from release 1 has one.
const PART_BYTES: usize = 48 << 20;

/// A row group, or some of its rows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub group: usize,
    pub rows: Range<usize>,
}

pub(super) struct OpenFile {
    pub table: Arc<Table>,
    file: Arc<DataFile>,
    pub path: Arc<str>,
    footer: ArrowReaderMetadata,
}

fn damaged(path: &str, cause: impl std::fmt::Display) -> lakewire_values::Error {
    error!(DataCorrupted, "could not read the data file \"{path}\": {cause}")
}

fn read_local(table: &Table, file: &DataFile, range: Range<u64>) -> Result<Bytes> {
    if range.end > file.bytes as u64 {
        return Err(damaged(&file.path, "its footer points past its end"));
    }
    let (mut opened, length) = (table.folder.open(&file.path)?, range.end - range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    let read = opened.seek(SeekFrom::Start(range.start)).and_then(|_| opened.take(length).read_to_end(&mut bytes));
    if read.map_err(|cause| table.folder.failure("read", &file.path, &cause))? < length as usize {
        return Err(damaged(&file.path, "it is shorter than when it was written"));
    }
    Ok(bytes.into())
}

async fn read(table: &Table, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    if table.folder.local_path().is_some() {
        return ranges.iter().map(|range| read_local(table, file, range.clone())).collect();
    }
    let fetched = table.folder.store()?.get_ranges(&key(&file.path)?, ranges).await;
    fetched.map_err(|cause| store_failure(format_args!("read \"{}/{}\"", table.folder, file.path), &cause))
}

impl OpenFile {
    pub async fn new(table: Arc<Table>, file: Arc<DataFile>) -> Result<Arc<Self>> {
        let path: Arc<str> = format!("{}/{}", table.folder, file.path).into();
        let footer = match table.cache.footers.get(&path) {
            Some(footer) => footer,
            None => {
                let (size, mut wanted, mut reader) = (file.bytes as u64, TAIL_BYTES, ParquetMetaDataReader::new());
                loop {
                    let range = size.saturating_sub(wanted)..size;
                    match reader.try_parse_sized(&read(&table, &file, &[range]).await?[0], size) {
                        Err(ParquetError::NeedMoreData(more)) if more as u64 > wanted => wanted = more as u64,
                        parsed => break parsed.map_err(|cause| damaged(&path, cause))?,
                    }
                }
                let footer = reader.finish().and_then(in_compact_forms).map_err(|cause| damaged(&path, cause))?;
                table.cache.footers.insert(path.clone(), footer.clone());
                footer
            }
        };
        Ok(Arc::new(Self { table, file, path, footer }))
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    pub fn parts(&self, group: usize) -> impl Iterator<Item = Part> + use<> {
        let (rows, bytes) = (self.groups()[group].num_rows() as usize, self.groups()[group].total_byte_size() as usize);
        let length = rows.div_ceil(bytes.div_ceil(PART_BYTES).max(1)).max(1);
        (0..rows).step_by(length).map(move |start| Part { group, rows: start..rows.min(start + length) })
    }

    /// About what decoding a column takes.
    pub fn decoded_bytes(&self, part: &Part, column: &Field) -> usize {
        let group = &self.groups()[part.group];
        let pages: i64 = self.leaves(column).map(|leaf| group.column(leaf).uncompressed_size()).sum();
        let width = column.data_type().primitive_width().unwrap_or(size_of::<u128>());
        part.rows.len() * (width + (pages / group.num_rows()) as usize)
    }

    /// Those of a table's column: none if it was added since, and several if it is nested.
    fn leaves(&self, column: &Field) -> impl Iterator<Item = usize> {
        let (schema, root) = (self.footer.parquet_schema(), self.footer.schema().index_of(column.name()).ok());
        (0..schema.num_columns()).filter(move |leaf| Some(schema.get_column_root_idx(*leaf)) == root)
    }

    /// Of a column of whole numbers.
    pub fn bounds(&self, group: usize, column: &Field) -> Option<(i64, i64)> {
        self.footer.schema().field_with_name(column.name()).ok().filter(|own| own.data_type() == column.data_type())?;
        match self.groups()[group].column(self.leaves(column).next()?).statistics()? {
            Statistics::Int32(bounds) => Some(((*bounds.min_opt()?).into(), (*bounds.max_opt()?).into())),
            Statistics::Int64(bounds) => Some((*bounds.min_opt()?, *bounds.max_opt()?)),
            _ => None,
        }
    }

    fn place_of(&self, group: usize, column: &Field) -> Range<u64> {
        let ranges = self.leaves(column).map(|leaf| self.groups()[group].column(leaf).byte_range());
        let whole = ranges
            .map(|(start, length)| start..start + length)
            .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        whole.unwrap_or(0..1)
    }

    /// In one go, since each request to a bucket takes long.
    pub async fn fetch(&self, group: usize, columns: &[&FieldRef]) -> Result<Vec<Bytes>> {
        read(&self.table, &self.file, &Vec::from_iter(columns.iter().map(|column| self.place_of(group, column)))).await
    }

    /// The chosen rows or all, in compact form. The bytes are those from [`fetch`](Self::fetch), or else on the local disk.
    pub fn decode(
        &self,
        part: &Part,
        column: &Field,
        bytes: Option<Bytes>,
        chosen: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        let (group, first) = (part.group, part.rows.start);
        let (held, place) = (self.groups()[group].num_rows() as usize, self.place_of(group, column));
        let (rows, leaves) = (chosen.map_or(part.rows.len(), <[_]>::len), Vec::from_iter(self.leaves(column)));
        if leaves.is_empty() || rows == 0 {
            return Ok(new_null_array(&compact_type(column.data_type()), rows));
        }
        let bytes = bytes.map_or_else(|| read_local(&self.table, &self.file, place.clone()), Ok)?;
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Piece { start: place.start, bytes },
            self.footer.clone(),
        )
        .with_row_groups(vec![group])
        .with_projection(ProjectionMask::leaves(self.footer.parquet_schema(), leaves))
        .with_batch_size(rows);
        if rows < held {
            let selection = match chosen {
                Some(chosen) => {
                    let places = chosen.iter().map(|row| first + *row as usize);
                    RowSelection::from_consecutive_ranges(places.map(|place| place..place + 1), held)
                }
                None => RowSelection::from_consecutive_ranges(std::iter::once(part.rows.clone()), held),
            };
            reader = reader.with_row_selection(selection).with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let batch = reader.build().and_then(|mut batches| Ok(batches.next().transpose()?));
        match batch.map_err(|cause| damaged(&self.path, cause))? {
            Some(batch) if batch.num_rows() == rows => compacted(batch.column(0).clone(), column.data_type()).sql(),
            _ => Err(damaged(&self.path, "a column has fewer rows than its footer says")),
        }
    }

    /// Only of a column whose type the table has not changed since.
    fn statistics(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let own = self.footer.schema().field_with_name(&column.name).ok()?.data_type();
        let tables = self.table.schema.field_with_name(&column.name).ok()?.data_type();
        if *own != compact_type(tables) && !(matches!(own, DataType::Dictionary(..)) && *tables == DataType::Utf8View) {
            return None;
        }
        let statistics = StatisticsConverter::try_new(&column.name, &self.table.schema, self.footer.parquet_schema());
        Some(statistics.ok()?.with_missing_null_counts_as_zero(false))
    }
}

impl PruningStatistics for OpenFile {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.statistics(column)?.row_group_mins(self.groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.statistics(column)?.row_group_maxes(self.groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.statistics(column)?.row_group_null_counts(self.groups()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        ScalarValue::iter_to_array(self.groups().iter().map(|group| (group.num_rows() as u64).into())).ok()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// Has the reader decode straight into the compact forms.
fn in_compact_forms(footer: ParquetMetaData) -> ParquetResult<ArrowReaderMetadata> {
    let (footer, options) = (Arc::new(footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let plain = ArrowReaderMetadata::try_new(footer.clone(), options.clone())?;
    let is_repeated = |root: usize| {
        let schema = plain.parquet_schema();
        let Some(leaf) = (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == root) else {
            return false;
        };
        footer.row_groups().iter().all(|group| {
            let column = group.column(leaf);
            column.page_encoding_stats_mask().is_some_and(|used| used.is_only(Encoding::RLE_DICTIONARY))
                && column.uncompressed_size() < REPEATED_BYTES * group.num_rows() + 1024
        })
    };
    let fields = plain.schema().fields().iter().enumerate().map(|(root, field)| {
        Field::clone(field).with_data_type(match field.data_type() {
            DataType::Utf8 if is_repeated(root) => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
            DataType::Utf8 => DataType::Utf8View,
            other => compact_type(other),
        })
    });
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    ArrowReaderMetadata::try_new(footer, options.with_schema(schema))
}

/// The part of a file that holds one column of one row group.
struct Piece {
    start: u64,
    bytes: Bytes,
}

impl Piece {
    fn from(&self, start: u64, least: usize) -> ParquetResult<Bytes> {
        let offset = start.checked_sub(self.start).filter(|offset| offset + least as u64 <= self.bytes.len() as u64);
        Ok(self
            .bytes
            .slice(offset.ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))? as usize..))
    }
}

impl Length for Piece {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Piece {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        self.from(start, 0).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
