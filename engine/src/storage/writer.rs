//! Writing a table's Parquet files.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use lakewire_catalog::DataFile;
use lakewire_planner::IntoSql;
use lakewire_values::{Error, Result};
use uuid::Uuid;

use super::Files;
use super::layout::{create_folder, sync};
use super::statistics::Collector;

const FILE_BYTES: usize = 128 << 20;
const ROW_GROUP_ROWS: usize = 128 << 10;
/// A row group of wide rows is cut short, since it is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// Dropped before it is finished, it removes what it wrote.
pub(crate) struct TableWriter {
    folder: PathBuf,
    open: Option<(ArrowWriter<File>, Collector)>,
    names: Vec<String>,
    files: Files,
}

impl TableWriter {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: None, names: Vec::new(), files: Vec::new() }
    }

    /// The batch's columns are in their stored forms.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let (mut writer, mut collector) = self.open.take().map_or_else(|| self.create(batch), Ok)?;
        writer.write(batch).sql()?;
        collector.add(batch)?;
        if writer.in_progress_size() >= ROW_GROUP_BYTES {
            writer.flush().sql()?;
        }
        let is_full = writer.bytes_written() >= FILE_BYTES;
        self.open = Some((writer, collector));
        if is_full { self.close() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Files> {
        self.close()?;
        if !self.files.is_empty() {
            sync(&self.folder).map_err(|cause| self.failure(&cause))?;
        }
        self.names.clear();
        Ok(std::mem::take(&mut self.files))
    }

    fn create(&mut self, first: &RecordBatch) -> Result<(ArrowWriter<File>, Collector)> {
        let path = self.folder.join(self.names.push_mut(format!("part-{}.snappy.parquet", Uuid::new_v4())));
        let file =
            create_folder(&self.folder).and_then(|()| File::create_new(path)).map_err(|cause| self.failure(&cause))?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
        // Arrow's own schema would name string views, which older readers lack.
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        Ok((ArrowWriter::try_new_with_options(file, first.schema(), options).sql()?, Collector::new(first.schema())?))
    }

    fn close(&mut self) -> Result<()> {
        let Some((writer, collector)) = self.open.take() else { return Ok(()) };
        let file = writer.into_inner().sql()?;
        let bytes = file.sync_all().and_then(|()| file.metadata()).map_err(|cause| self.failure(&cause))?.len() as i64;
        let (path, rows) = (self.names[self.files.len()].clone(), collector.rows as i64);
        self.files.push(Arc::new(DataFile { path, bytes, rows, statistics: collector.finish()? }));
        Ok(())
    }

    fn failure(&self, cause: &std::io::Error) -> Error {
        Error::io(format_args!("write a data file in \"{}\"", self.folder.display()), cause)
    }
}

impl Drop for TableWriter {
    fn drop(&mut self) {
        self.names.iter().for_each(|name| _ = fs::remove_file(self.folder.join(name)));
    }
}
