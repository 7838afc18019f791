//! The leaves of a plan. Each says what to read; the engine decides how.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource};
use lakewire_catalog::Id;
use lakewire_values::functions::Set;
use lakewire_values::{Field, Type};

use crate::FileRead;
use crate::system::SystemTable;

#[derive(Debug)]
pub struct Source {
    pub kind: SourceKind,
    pub schema: SchemaRef,
}

#[derive(Debug)]
pub enum SourceKind {
    /// A Delta table's columns in their stored forms. With `row_ids`, a file number and a row number follow them.
    Table {
        table: Id,
        row_ids: bool,
    },
    /// The rows appended to a table since the flow last read it.
    TableStream {
        table: Id,
    },
    /// With `stream`, only those that the flow has not read.
    Files {
        files: Arc<FileRead>,
        columns: Vec<Field>,
        stream: bool,
    },
    /// What the client sends to COPY FROM STDIN.
    Copy {
        columns: Vec<Field>,
    },
    /// A set-returning function of constants, so long that it must be streamed. Its columns are the function's
    /// result, then the row's number.
    Function {
        body: Set,
        strict: bool,
        args: Vec<(Expr, Type)>,
        result: Type,
    },
    System {
        table: &'static SystemTable,
        catalog: Id,
    },
    Rows(RecordBatch),
}

impl Source {
    /// The names of a row's file number and row number. No column can have a NUL in its name.
    pub const ROW_IDS: [&str; 2] = ["\0file", "\0row"];
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        // A table's statistics can rule out whole files.
        let support = match self.kind {
            SourceKind::Table { .. } | SourceKind::TableStream { .. } => TableProviderFilterPushDown::Inexact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(vec![support; filters.len()])
    }
}
