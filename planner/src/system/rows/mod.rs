//! The rows of the system tables. Each is a list of things, and a function from a thing and a column's name to a value,
//! so only the columns that a query reads are computed.

mod builtins;
mod information_schema;
mod relations;
mod server;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use lakewire_catalog::Id;
use lakewire_values::{Env, Field, Result, Type, Value};

use super::{Catalog, SystemTable};
use crate::{IntoSql, columns};

/// Some columns of a table, as it is in the catalog `database`.
pub fn read(table: &SystemTable, database: Id, projection: &[usize], env: &Env) -> Result<RecordBatch> {
    let mut catalog = Catalog::of(env)?.clone();
    catalog.caller.catalog = database;
    let out = Output {
        columns: projection.iter().map(|index| table.columns[*index].clone()).collect(),
        is_view: table.kind == "v",
    };
    let (catalog, name) = (&catalog, table.name);
    let sources = [relations::rows, builtins::rows, server::rows, information_schema::rows];
    sources.into_iter().find_map(|rows| rows(catalog, name, &out)).unwrap_or_else(|| out.of(&[] as &[()], |_, _| None))
}

struct Output {
    columns: Vec<Field>,
    is_view: bool,
}

impl Output {
    /// `None` from `cell` is NULL, or in a table of `pg_catalog` the zero of the column's type.
    fn of<'t, T>(&self, things: &'t [T], cell: impl Fn(&'t T, &str) -> Option<Value<'t>>) -> Result<RecordBatch> {
        let column = |field: &Field| {
            let unset = match field.ty {
                _ if self.is_view => Value::Null,
                Type::Bool => false.into(),
                Type::Int2 | Type::Int4 | Type::Oid | Type::RegProc => 0.into(),
                Type::Float4 => 0.0.into(),
                Type::Char => "".into(),
                _ => Value::Null,
            };
            columns::array(
                things.iter().map(|thing| cell(thing, &field.name).unwrap_or_else(|| unset.clone())).collect(),
                &field.ty,
            )
        };
        let arrays = self.columns.iter().map(column).collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(
            columns::schema(&self.columns),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(things.len())),
        )
        .sql()
    }

    /// Rows that are given whole, in the order of `names`.
    fn listed<'t, const N: usize>(&self, names: [&str; N], rows: &'t [[Value<'t>; N]]) -> Result<RecordBatch> {
        self.of(rows, |row, name| Some(row[names.iter().position(|known| *known == name)?].clone()))
    }
}

fn array<'v, T: Into<Value<'v>>>(items: impl IntoIterator<Item = T>) -> Value<'v> {
    Value::Array(items.into_iter().map(Into::into).collect())
}

/// `None` if the table is not one of the module's.
type Rows = Option<Result<RecordBatch>>;
