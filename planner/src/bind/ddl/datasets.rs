//! Creating materialized views and streaming tables, and scheduling them.

use chrono::DateTime;
use lakewire_catalog::schedule::Schedule;
use lakewire_catalog::{Body, Column, ColumnDefault, ColumnId, Definition, Object, Relation, Scheduled};
use lakewire_syntax::ast::{self, CreateRelation, ExprKind, FromItem, QueryBody, SelectItem, Stored};
use lakewire_values::cast::{self, Context};
use lakewire_values::{Error, Field, Result, Type, bail, error};

use super::columns::{add_column, column_type, only_adds_fields};
use super::relation::Draft;
use super::{notice, put};
use crate::Step;
use crate::bind::expr::column_name;
use crate::bind::scope::{Col, Rel};
use crate::bind::{Binder, Streams, Text};

impl Binder<'_> {
    pub(super) fn scheduled(&self, schedule: &ast::Schedule) -> Result<Scheduled> {
        let since = DateTime::from_timestamp_micros(self.text.env.statement_time).unwrap_or_default();
        let schedule = match schedule {
            ast::Schedule::Every { count, unit } => Schedule::every(*count, unit)?,
            ast::Schedule::Cron { expression, time_zone, position } => {
                let zone = time_zone.clone().map_or_else(|| self.context.host.setting("TimeZone"), Ok)?;
                Schedule::cron(expression, &zone).map_err(|error| error.at(*position))?
            }
        };
        if schedule.next_run(since, since).is_none() {
            bail!(InvalidParameterValue, "the schedule {schedule} would never run");
        }
        Ok(Scheduled { schedule, since })
    }

    /// A schedule that is stated again goes on counting from when it was first set.
    pub(super) fn reschedule(&self, draft: &mut Draft, schedule: Option<&ast::Schedule>) -> Result<()> {
        let new = schedule.map(|schedule| self.scheduled(schedule)).transpose()?;
        draft.relation.schedule = match (draft.old.and_then(|old| old.schedule.as_ref()), new) {
            (Some(old), Some(new)) if old.schedule == new.schedule => Some(old.clone()),
            (Some(old), None) => {
                let name = &draft.object.name;
                draft.steps.push(notice(format!(
                    "dropped the schedule {} of \"{name}\", since the statement has none",
                    old.schedule
                )));
                None
            }
            (_, new) => new,
        };
        Ok(())
    }

    fn define_dataset(&mut self, draft: &Draft, query: &Stored<ast::Query>, text: Text) -> Result<(Rel, Definition)> {
        let (rel, definition) = self.define(query, text)?;
        if self.reads_temporary(&definition) {
            return Err(Error::unsupported(format!("a {} that reads a temporary table or view", draft.relation.kind)));
        }
        Ok((rel, definition))
    }

    /// Says whether the statement reports a count of rows.
    pub(super) fn materialized_view_steps(
        &mut self,
        draft: &mut Draft,
        create: &CreateRelation,
        query: &Stored<ast::Query>,
    ) -> Result<bool> {
        let (rel, definition) = self.define_dataset(draft, query, self.new_text())?;
        draft.relation.populated = !create.no_data;
        self.view_steps(draft, create, &rel, definition)?;
        let dataset = draft.object.id;
        draft.steps.push(if create.no_data {
            Step::Truncate(dataset)
        } else {
            Step::Refresh { dataset, full: true, creating: true }
        });
        Ok(!create.no_data)
    }

    pub(super) fn streaming_table_steps(
        &mut self,
        draft: &mut Draft,
        create: &CreateRelation,
        query: &Stored<ast::Query>,
    ) -> Result<()> {
        draft.add_declared(&create.columns)?;
        for (index, def) in create.columns.iter().enumerate() {
            self.describe_column(&mut draft.relation, index, def)?;
        }
        let declared: Vec<ColumnId> = draft.relation.columns.iter().map(|column| column.id).collect();
        let old_flow = self.flow_of(draft.object.id);
        let mut text = self.new_text();
        text.streams = Streams::Allowed(file_hints(draft.relation.columns.iter(), &query.tree));
        text.earlier_file_schemas =
            old_flow.and_then(Object::definition).map(|old| old.file_schemas.clone()).unwrap_or_default();
        let (rel, definition) = self.define_dataset(draft, query, text)?;
        if !rel.streaming {
            return Err(error!(
                InvalidObjectDefinition,
                "the query of streaming table \"{}\" reads no stream", draft.object.name
            )
            .with_hint("Put STREAM before its source, or create a materialized view."));
        }
        let is_known = |name: &str| {
            draft
                .relation
                .columns
                .iter()
                .chain(draft.old.iter().flat_map(|old| &old.columns))
                .any(|column| same_name(&column.name, name))
        };
        if let Some(extra) = rel.columns.iter().find(|result| !declared.is_empty() && !is_known(&result.name)) {
            return Err(error!(
                UndefinedColumn,
                "the query has a column \"{}\" that the table does not declare", extra.name
            )
            .with_hint("Declare it, or select the other columns by name."));
        }
        keep_old_columns(draft)?;
        let fed = feed_columns(&mut draft.relation, &rel.columns, &declared, false)?;
        for (index, result) in fed.into_iter().zip(&rel.columns) {
            self.given(&draft.relation.columns[index], result.typed(), false)?;
        }
        let table = self.store_draft(draft, create)?;
        self.expect_acyclic(&table, Some(&definition))?;
        if draft.old.is_some()
            && (!draft.relation.constraints.is_empty() || draft.relation.columns.iter().any(|column| column.not_null))
        {
            let (rows, _) = self.stored(self.root.object(table.id)?, false)?;
            let value = |column: &Column| {
                let old = rows.columns.iter().find(|old| old.name == column.name && old.ty == column.ty);
                Some(old.map_or_else(|| self.null(&column.ty), Col::typed))
            };
            let values = draft.relation.columns.iter().map(value).collect();
            draft.steps.push(Step::Write(self.validate_rows(&table, rows.plan, values)?.into()));
        }
        let body = Body::Flow(Definition { declared, ..definition });
        draft.steps.push(put(match old_flow {
            Some(old) => Object { body, ..old.clone() },
            None => Object { owner: table.owner, ..self.new_object(table.id, &table.name, &None, body)? },
        }));
        draft.steps.push(Step::Refresh { dataset: table.id, full: false, creating: true });
        Ok(())
    }
}

fn same_name(left: &str, right: &str) -> bool {
    left.to_lowercase() == right.to_lowercase()
}

/// The rows that are already stored keep their columns, in their order.
fn keep_old_columns(draft: &mut Draft) -> Result<()> {
    let Some(old) = draft.old else { return Ok(()) };
    let mut declared = std::mem::take(&mut draft.relation.columns);
    for column in &old.columns {
        let restated =
            declared.iter().position(|new| same_name(&new.name, &column.name)).map(|index| declared.remove(index));
        draft.relation.columns.push(match restated {
            Some(new) if new.name != column.name => {
                bail!(DuplicateColumn, "columns \"{}\" and \"{}\" differ only by case", column.name, new.name)
            }
            Some(new) if !only_adds_fields(&column.ty, &new.ty) => return Err(changed_type(column, &new.ty)),
            Some(new) => new,
            None => Column { not_null: false, default: None, ..column.clone() },
        });
    }
    draft.relation.columns.extend(declared);
    Ok(())
}

fn changed_type(column: &Column, new: &Type) -> Error {
    error!(DatatypeMismatch, "column \"{}\" holds values of type {}, and would now get {new}", column.name, column.ty)
        .with_hint("Cast it in the query, or first change it with ALTER STREAMING TABLE … ALTER COLUMN … TYPE.")
}

/// Finds or adds the column that each result of a flow goes into. With `retype`, the table is about to be emptied.
pub(in crate::bind) fn feed_columns(
    table: &mut Relation,
    results: &[Col],
    declared: &[ColumnId],
    retype: bool,
) -> Result<Vec<usize>> {
    let mut fed = Vec::new();
    for result in results {
        let index = table.columns.iter().position(|column| same_name(&column.name, &result.name));
        let Some(index) = index.filter(|index| !fed.contains(index)) else {
            add_column(table, &[], &result.name, result.ty.clone())?;
            fed.push(table.columns.len() - 1);
            continue;
        };
        let (ty, column) = (column_type(table.kind, &result.name, result.ty.clone())?, &mut table.columns[index]);
        if !declared.contains(&column.id) {
            if retype || only_adds_fields(&column.ty, &ty) {
                column.ty = ty;
            } else if !cast::is_allowed(&ty, &column.ty, Context::Implicit) && column.ty != Type::Text {
                return Err(changed_type(column, &ty));
            }
        }
        fed.push(index);
    }
    Ok(fed)
}

/// The declared columns that a query passes straight on from its files, which are then read as their declared types.
pub(in crate::bind) fn file_hints<'c>(declared: impl Iterator<Item = &'c Column>, query: &ast::Query) -> Vec<Field> {
    let QueryBody::Select(select) = &query.body else { return Vec::new() };
    if !matches!(select.from[..], [FromItem::Function { .. }]) {
        return Vec::new();
    }
    let passes = |column: &&Column| {
        let named = select.items.iter().find_map(|item| match item {
            SelectItem::Expr { expr, alias } => {
                let name = alias.as_ref().map_or_else(|| column_name(expr), |alias| alias.name.clone());
                same_name(&name, &column.name).then(
                    || matches!(&expr.kind, ExprKind::Column(read) if read.0.len() == 1 && read.last().name == name),
                )
            }
            _ => None,
        });
        let computed = matches!(
            column.default,
            Some(ColumnDefault::Generated(_) | ColumnDefault::Identity { .. } | ColumnDefault::Expr(_))
        );
        named.unwrap_or_else(|| !computed && select.items.iter().any(|item| matches!(item, SelectItem::Star { .. })))
    };
    declared.filter(passes).map(|column| Field::new(&column.name, column.ty.clone())).collect()
}
