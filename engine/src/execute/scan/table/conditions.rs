//! A scan's conditions, each of which narrows the rows that the next one sees.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, prep_null_mask_filter};
use datafusion::arrow::datatypes::{Int32Type, Schema, SchemaRef};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use lakewire_planner::IntoSql;
use lakewire_values::{Error, Result};

use super::compact::{WholeNumbers, expanded, is_whole, whole_number};
use super::group::{RowGroup, batch};
use super::keys::{KeyFilter, KeySlot};

pub(super) struct Conditions(Vec<Condition>);

struct Condition {
    /// That of its filter. A later filter may count on the earlier ones, as a division does on `b <> 0`.
    stage: usize,
    test: Test,
    seen: usize,
    kept: usize,
}

enum Test {
    Between { column: usize, least: i128, greatest: i128 },
    Keys { column: usize, keys: Arc<KeyFilter> },
    Other(Predicate),
}

struct Predicate {
    /// Over a batch of only these columns.
    expr: Arc<dyn PhysicalExpr>,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl Conditions {
    pub fn new(filters: &[Arc<dyn PhysicalExpr>], keys: &[(usize, KeySlot)], table: &Schema) -> Result<Self> {
        let keys =
            keys.iter().filter_map(|(column, slot)| Some((0, Test::Keys { column: *column, keys: slot.keys()? })));
        let mut tests: Vec<_> = keys.collect();
        for (stage, filter) in filters.iter().enumerate() {
            for conjunct in split_conjunction(filter) {
                let Some((sought, from, to)) = as_range(conjunct, table) else {
                    tests.push((stage, Test::Other(Predicate::new(conjunct, table)?)));
                    continue;
                };
                let known = tests.iter_mut().find_map(|(_, test)| match test {
                    Test::Between { column, least, greatest } if *column == sought => Some((least, greatest)),
                    _ => None,
                });
                match known {
                    Some((least, greatest)) => (*least, *greatest) = (from.max(*least), to.min(*greatest)),
                    None => tests.push((0, Test::Between { column: sought, least: from, greatest: to })),
                }
            }
        }
        Ok(Self(tests.into_iter().map(|(stage, test)| Condition { stage, test, seen: 0, kept: 0 }).collect()))
    }

    pub fn apply(&mut self, group: &mut RowGroup, batch_rows: usize) -> Result<()> {
        // Those that have dropped the most rows for their cost go first.
        let rank = |condition: &Condition| {
            let cost = if let Test::Other(_) = condition.test { 4 } else { 1 };
            (condition.stage, 1000 * cost * (condition.seen + 2) / (condition.seen - condition.kept + 1))
        };
        self.0.sort_by_key(rank);
        for condition in &mut self.0 {
            if group.selection.count() == 0 {
                break;
            }
            condition.seen += group.selection.count();
            match &condition.test {
                &Test::Between { column, least, greatest } => match (i64::try_from(least), i64::try_from(greatest)) {
                    (Ok(least), Ok(greatest)) => {
                        keep_numbers(group, column, |value| (least <= value) & (value <= greatest))?
                    }
                    _ => group.selection.retain(|_, _| false),
                },
                Test::Keys { column, keys } => keep_numbers(group, *column, |key| keys.may_have(key))?,
                Test::Other(predicate) => predicate.apply(group, batch_rows)?,
            }
            condition.kept += group.selection.count();
        }
        Ok(())
    }
}

/// The column, and the least and the greatest value that pass.
fn as_range(condition: &Arc<dyn PhysicalExpr>, table: &Schema) -> Option<(usize, i128, i128)> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let (column, value) =
        (comparison.left().downcast_ref::<Column>()?.index(), comparison.right().downcast_ref::<Literal>()?.value());
    let ty = table.field(column).data_type();
    let value = i128::from(whole_number(value).filter(|_| is_whole(ty) && *ty == value.data_type())?);
    let (least, greatest) = (i64::MIN.into(), i64::MAX.into());
    Some(match comparison.op() {
        Operator::Eq => (column, value, value),
        Operator::Lt => (column, least, value - 1),
        Operator::LtEq => (column, least, value),
        Operator::Gt => (column, value + 1, greatest),
        Operator::GtEq => (column, value, greatest),
        _ => return None,
    })
}

fn keep_numbers(group: &mut RowGroup, column: usize, keeps: impl Fn(i64) -> bool) -> Result<()> {
    let (column, selection) = (group.column(column)?, &mut group.selection);
    match WholeNumbers::of(&column).ok_or_else(|| Error::internal("a column of whole numbers has others"))? {
        WholeNumbers::Short(values) => selection.retain(|_, row| keeps(values[row].into())),
        WholeNumbers::Medium(values) => selection.retain(|_, row| keeps(values[row].into())),
        WholeNumbers::Long(values) => selection.retain(|_, row| keeps(values[row])),
    }
    if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
        selection.retain(|_, row| nulls.is_valid(row));
    }
    Ok(())
}

impl Predicate {
    fn new(expr: &Arc<dyn PhysicalExpr>, table: &Schema) -> Result<Self> {
        let columns = Vec::from_iter(collect_columns(expr).iter().map(Column::index));
        let schema = Arc::new(table.project(&columns).sql()?);
        Ok(Self { expr: reassign_expr_columns(expr.clone(), &schema).sql()?, columns, schema })
    }

    fn verdicts(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let verdicts =
            self.expr.evaluate(&batch(&self.schema, columns, rows)?).and_then(|value| value.into_array(rows)).sql()?;
        let verdicts: &BooleanArray =
            verdicts.as_boolean_opt().ok_or_else(|| Error::internal("a condition is not boolean"))?;
        Ok(if verdicts.null_count() > 0 {
            prep_null_mask_filter(verdicts).into_parts().0
        } else {
            verdicts.values().clone()
        })
    }

    fn apply(&self, group: &mut RowGroup, batch_rows: usize) -> Result<()> {
        let columns = self.columns.iter().map(|column| group.column(*column)).collect::<Result<Vec<_>>>()?;
        let (selection, count) = (&mut group.selection, columns.first().map(|column| column.len()));
        // It may fail for a value that no wanted row has. Then the rows themselves decide.
        if let [column] = &columns[..]
            && let Some(text) =
                column.as_dictionary_opt::<Int32Type>().filter(|text| text.values().len() < selection.count())
            && let Ok(values) = concat(&[text.values(), &new_null_array(text.values().data_type(), 1)])
            && let Ok(verdicts) = self.verdicts(vec![values], text.values().len() + 1)
        {
            let (verdicts, keys) = (Vec::from_iter(&verdicts), text.keys().values());
            match text.nulls() {
                None => selection.retain(|_, row| verdicts[keys[row] as usize]),
                Some(nulls) => selection.retain(|_, row| {
                    verdicts[if nulls.is_null(row) { verdicts.len() - 1 } else { keys[row] as usize }]
                }),
            }
            return Ok(());
        }
        let (mut all, is_whole) = (BooleanBufferBuilder::new(selection.count()), count == Some(selection.count()));
        for piece in selection.pieces(batch_rows) {
            let rows = piece.as_ref().map_or(selection.count(), |rows| rows.len());
            let gather = |column: &ArrayRef| match is_whole {
                true => expanded(&column.slice(all.len(), rows), None),
                false => expanded(column, piece.as_ref()),
            };
            let verdicts = self.verdicts(columns.iter().map(gather).collect::<Result<_, _>>().sql()?, rows)?;
            all.append_buffer(&verdicts);
        }
        let all = all.finish();
        selection.retain(|place, _| all.value(place));
        Ok(())
    }
}
