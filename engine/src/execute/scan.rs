//! Scanning a list of a table's files with DataFusion's own Parquet reader.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::parquet::arrow::RowNumber;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use lakewire_catalog::DataFile;
use lakewire_planner::{IntoSql, Source};
use lakewire_values::{Error, Result};
use object_store::ObjectMeta;

use crate::storage::file_statistics;

pub(super) struct Scan<'a> {
    pub folder: &'a Path,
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

impl<'a> Scan<'a> {
    pub fn whole(folder: &'a Path, files: &'a [Arc<DataFile>], schema: SchemaRef) -> Self {
        Self { folder, files, schema, added: Added::Nothing, projection: None, filters: &[] }
    }

    pub fn plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let Scan { folder, files, schema, added, projection, filters } = self;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(
                datafusion::common::project_schema(&schema, projection.as_ref()).sql()?,
            )));
        }
        let stored = schema.fields().len()
            - match &added {
                Added::Nothing => 0,
                Added::RowIds => Source::ROW_IDS.len(),
                Added::Constants(values) => values[0].len(),
            };
        let file_schema = Arc::new(Schema::new(&schema.fields()[..stored]));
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
        let logical = DFSchema::try_from(file_schema.clone()).sql()?;
        let predicate =
            conjunction(filters.iter().cloned().map(unnormalize_col).filter(|filter| can_skip_by(filter, &logical)));
        if let Some(predicate) = &predicate {
            source = source.with_predicate(
                create_physical_expr(predicate, &logical, &ExecutionProps::new(), &Default::default()).sql()?,
            );
        }

        let mut group = Vec::new();
        for (number, file) in (0i64..).zip(files) {
            let location =
                object_store::path::Path::from_absolute_path(folder.join(&file.path)).map_err(Error::internal)?;
            let meta = ObjectMeta {
                location,
                last_modified: Default::default(),
                size: file.bytes as u64,
                e_tag: None,
                version: None,
            };
            let mut part = PartitionedFile::new_from_meta(meta);
            part.partition_values = match &added {
                Added::Nothing => Vec::new(),
                Added::RowIds => vec![ScalarValue::Int64(Some(number))],
                Added::Constants(values) => values[number as usize].clone(),
            };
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
