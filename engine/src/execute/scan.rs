//! Scanning a list of a table's files with DataFusion's own Parquet reader.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::parquet::arrow::RowNumber;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use lakewire_catalog::{Attachment, DataFile, Id};
use lakewire_planner::{IntoSql, Source};
use lakewire_values::{Error, Result};
use object_store::ObjectMeta;

use crate::storage::{Folder, file_statistics, key};
use crate::transaction::Snapshot;

pub(super) struct Scan<'a> {
    pub folder: Folder,
    pub attachment: Option<Arc<Attachment>>,
    pub files: &'a [Arc<DataFile>],
    /// The stored columns, followed by the added ones.
    pub schema: SchemaRef,
    pub added: Added,
    pub projection: Option<Vec<usize>>,
    /// Only to skip files and row groups: the plan applies them again.
    pub filters: &'a [Expr],
}

pub(super) enum Added {
    Nothing,
    /// The two of a row's id.
    RowIds,
    /// For each file, values that all its rows have.
    Constants(Vec<Vec<ScalarValue>>),
}

impl Added {
    pub(super) fn constants(&self, file: usize) -> Vec<ScalarValue> {
        match self {
            Self::Nothing => Vec::new(),
            Self::RowIds => vec![ScalarValue::Int64(Some(file as i64))],
            Self::Constants(values) => values[file].clone(),
        }
    }
}

impl<'a> Scan<'a> {
    pub fn whole(snapshot: &Snapshot, table: Id, files: &'a [Arc<DataFile>], schema: SchemaRef) -> Result<Self> {
        let (folder, attachment) = (snapshot.folder(table)?, snapshot.root.relation(table)?.attachment.clone());
        Ok(Self { folder, attachment, files, schema, added: Added::Nothing, projection: None, filters: &[] })
    }

    /// Without the added columns.
    pub(super) fn stored_schema(&self) -> SchemaRef {
        let added = match &self.added {
            Added::Nothing => 0,
            Added::RowIds => Source::ROW_IDS.len(),
            Added::Constants(values) => values[0].len(),
        };
        Arc::new(Schema::new(&self.schema.fields()[..self.schema.fields().len() - added]))
    }

    pub(super) fn skipping_predicate(&self, stored: &SchemaRef) -> Result<Option<Arc<dyn PhysicalExpr>>> {
        let logical = DFSchema::try_from(stored.clone()).sql()?;
        let usable = self.filters.iter().cloned().map(unnormalize_col).filter(|filter| can_skip_by(filter, &logical));
        let planned =
            |predicate| create_physical_expr(&predicate, &logical, &ExecutionProps::new(), &Default::default()).sql();
        conjunction(usable).map(planned).transpose()
    }

    pub fn plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        if self.files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, self.projection.as_ref()).sql()?)));
        }
        if let Some(attachment) = &self.attachment {
            return self.plan_attached(attachment);
        }
        let file_schema = self.stored_schema();
        let (predicate, stored) = (self.skipping_predicate(&file_schema)?, file_schema.fields().len());
        let Scan { folder, files, schema, added, projection, .. } = self;
        let mut table_schema = TableSchema::builder(file_schema.clone());
        if let Added::Constants(_) = added {
            table_schema = table_schema.with_table_partition_cols(&schema.fields()[stored..]);
        } else if let Added::RowIds = added {
            let row = Field::clone(schema.field(stored + 1)).with_extension_type(RowNumber);
            table_schema = table_schema
                .with_table_partition_cols(&schema.fields()[stored..=stored])
                .with_virtual_columns(vec![row]);
        }
        let mut source = ParquetSource::new(table_schema.build());
        if let Some(predicate) = &predicate {
            source = source.with_predicate(predicate.clone());
        }
        // Two tables in one bucket may be reached with different credentials, so no store is registered by its URL.
        if folder.local_path().is_none() {
            source = source
                .with_parquet_file_reader_factory(Arc::new(DefaultParquetFileReaderFactory::new(folder.store()?)));
        }

        let mut group = Vec::new();
        for (number, file) in files.iter().enumerate() {
            let location = match folder.local_path() {
                Some(path) => {
                    object_store::path::Path::from_absolute_path(path.join(&file.path)).map_err(Error::internal)?
                }
                None => key(&file.path)?,
            };
            let meta = ObjectMeta {
                location,
                last_modified: Default::default(),
                size: file.bytes as u64,
                e_tag: None,
                version: None,
            };
            let mut part = PartitionedFile::new_from_meta(meta);
            part.partition_values = added.constants(number);
            group.push(if predicate.is_some() {
                part.with_statistics(Arc::new(file_statistics(file, &file_schema)))
            } else {
                part
            });
        }
        let statistics = Statistics::new_unknown(&schema)
            .with_num_rows(Precision::Exact(files.iter().map(|file| file.rows as usize).sum()))
            .with_total_byte_size(Precision::Inexact(files.iter().map(|file| file.bytes as usize).sum()));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_group(FileGroup::new(group))
            .with_statistics(statistics)
            .with_projection_indices(projection)
            .sql()?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

/// Parquet's bounds leave NaN out, which in SQL is the greatest float. They say nothing of a function's result.
fn can_skip_by(filter: &Expr, schema: &DFSchema) -> bool {
    let is_unsound = |ty: DataType| ty.is_floating() || ty.is_nested();
    let spoils = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(_) | Expr::Case(_)) || expr.get_type(schema).map_or(true, is_unsound))
    };
    !filter.exists(spoils).unwrap_or(true)
}
