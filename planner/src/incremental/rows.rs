//! Rows in memory: comparing them as multisets, and putting them back into plans.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, HashMap};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScanBuilder};
use datafusion::physical_expr::create_physical_expr;
use lakewire_values::Result;

use crate::{IntoSql, Source, SourceKind};

/// The rows that something gains, and those that it loses.
#[derive(Clone)]
pub struct RowChange {
    pub added: RecordBatch,
    pub removed: RecordBatch,
}

impl RowChange {
    pub fn is_empty(&self) -> bool {
        self.added.num_rows() == 0 && self.removed.num_rows() == 0
    }

    pub fn try_map(&self, convert: impl Fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Self> {
        Ok(Self { added: convert(&self.added)?, removed: convert(&self.removed)? })
    }

    /// Without the rows that both come and go.
    pub(super) fn net(self) -> Result<Self> {
        if self.added.num_rows() == 0 || self.removed.num_rows() == 0 {
            return Ok(self);
        }
        let mut removed = Multiset::new(&self.removed)?;
        let added = select(&self.added, removed.take(&self.added)?.into_iter().map(|is_taken| !is_taken))?;
        Ok(Self { added, removed: select(&self.removed, removed.left_over())? })
    }

    /// As it is, unless it comes to nothing.
    pub(super) fn unless_idle(self) -> Result<Self> {
        let net = self.clone().net()?;
        Ok(if net.is_empty() { net } else { self })
    }
}

/// Rows to be matched one for one, by their exact values.
pub struct Multiset {
    encoder: Encoder,
    /// For each value, one of its rows that is still unmatched. That row names the next in `others`.
    unmatched: HashMap<Box<[u8]>, Option<usize>>,
    others: Vec<Option<usize>>,
    is_left: Vec<bool>,
    left: usize,
}

impl Multiset {
    pub fn new(rows: &RecordBatch) -> Result<Self> {
        let (encoder, left) = (Encoder::new(rows)?, rows.num_rows());
        let (mut unmatched, encoded) = (HashMap::with_capacity(left), encoder.encode(rows)?);
        let others = (0..left).map(|row| unmatched.insert(bytes(&encoded, row).into(), Some(row)).flatten()).collect();
        Ok(Self { encoder, unmatched, others, is_left: vec![true; left], left })
    }

    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// Whether each row had a match, which it uses up.
    pub fn take(&mut self, rows: &RecordBatch) -> Result<Vec<bool>> {
        let encoded = self.encoder.encode(rows)?;
        let take = |row| {
            let Some(slot @ &mut Some(found)) = self.unmatched.get_mut(bytes(&encoded, row)) else { return false };
            (*slot, self.is_left[found], self.left) = (self.others[found], false, self.left - 1);
            true
        };
        Ok((0..rows.num_rows()).map(take).collect())
    }

    fn left_over(self) -> Vec<bool> {
        self.is_left
    }
}

/// Arrow's row format, which has no form for a row without columns.
struct Encoder(Option<RowConverter>);

impl Encoder {
    fn new(rows: &RecordBatch) -> Result<Self> {
        Ok(Self((rows.num_columns() > 0).then(|| converter(rows.columns())).transpose()?))
    }

    fn encode(&self, rows: &RecordBatch) -> Result<Option<Rows>> {
        self.0.as_ref().map(|converter| converter.convert_columns(rows.columns())).transpose().sql()
    }
}

fn bytes(rows: &Option<Rows>, row: usize) -> &[u8] {
    rows.as_ref().map_or(&[], |rows| rows.row(row).data())
}

pub(super) fn converter(columns: &[ArrayRef]) -> Result<RowConverter> {
    RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect()).sql()
}

pub(super) fn select(rows: &RecordBatch, kept: impl IntoIterator<Item = bool>) -> Result<RecordBatch> {
    filter_record_batch(rows, &BooleanArray::from(Vec::from_iter(kept))).sql()
}

/// Any column may be NULL, whatever the plan has proved.
pub(super) fn schema_of(schema: &DFSchema) -> SchemaRef {
    let nullable = |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), true);
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(nullable))))
}

pub(super) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).sql()
}

/// Columns match by position.
pub(super) fn concatenate(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    let all = concat_batches(schema, batches).sql()?;
    // Strings keep the buffers of every batch, and every batch cut from these would list them all again.
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(strings) if strings.data_buffers().len() > 1 => Arc::new(strings.gc()),
        _ => column.clone(),
    };
    batch(schema, all.columns().iter().map(compact).collect(), all.num_rows())
}

/// A leaf that yields these rows under the names of `schema`.
pub(super) fn leaf(schema: &DFSchema, rows: &RecordBatch) -> Result<LogicalPlan> {
    let fields = schema_of(schema);
    let source = |schema| Arc::new(Source { kind: SourceKind::Rows(rows.clone()), schema });
    // Columns of several tables may share a name, which a new scan would refuse.
    let mut scan = TableScanBuilder::new("rows", source(Arc::new(Schema::empty()))).build().sql()?;
    let qualifiers = schema.iter().map(|(qualifier, _)| qualifier.cloned()).collect();
    scan.projected_schema =
        DFSchemaRef::new(DFSchema::from_field_specific_qualified_schema(qualifiers, &fields).sql()?);
    scan.source = source(fields);
    Ok(LogicalPlan::TableScan(scan))
}

/// The same operator over other inputs, whose columns have the same names.
pub(super) fn with_inputs(node: &LogicalPlan, inputs: impl IntoIterator<Item = LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    let replaced = node.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))));
    replaced.and_then(|node| node.data.recompute_schema()).sql()
}

/// The values of some expressions, for rows that have `schema`.
pub(super) fn evaluate(exprs: &[Expr], schema: &DFSchema, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let evaluate = |expr| {
        let physical = create_physical_expr(expr, schema, &ExecutionProps::new(), &Default::default())?;
        physical.evaluate(rows)?.into_array(rows.num_rows())
    };
    exprs.iter().map(evaluate).collect::<Result<_, _>>().sql()
}
