//! WITH. A common table is bound once, and its plan is repeated wherever it is read.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, RecursiveQuery};
use lakewire_syntax::ast::{self, Ident, QueryBody, SetOperator};
use lakewire_values::cast::Context;
use lakewire_values::{Error, Field, Result, bail, error};

use super::from::rename_columns;
use super::{Open, refuse_over_stream};
use crate::bind::scope::{Col, Rel};
use crate::bind::{Binder, plan};
use crate::{IntoSql, columns};

pub(in crate::bind) struct CommonTable {
    name: String,
    rel: Rel,
    volatile: bool,
    reads: usize,
}

impl Binder<'_> {
    pub(in crate::bind) fn with<T>(
        &mut self,
        with: &ast::With,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.text.common_tables.len();
        let result = self.define_common_tables(with).and_then(|()| bind(self));
        self.text.common_tables.truncate(outer);
        result
    }

    fn define_common_tables(&mut self, ast::With { recursive, tables }: &ast::With) -> Result<()> {
        for (index, table) in tables.iter().enumerate() {
            let name = &table.name;
            if tables[..index].iter().any(|earlier| earlier.name.name == name.name) {
                let error = error!(DuplicateAlias, "WITH query name \"{}\" specified more than once", name.name);
                return Err(error.at(name.position));
            }
            let before = self.volatile_calls;
            let mut rel = match &table.query.body {
                QueryBody::SetOperation { op: SetOperator::Union, all, left, right } if *recursive => {
                    self.with(&table.query.with, |binder| binder.recursive(table, *all, left, right))?
                }
                _ => None,
            }
            .map_or_else(|| self.query(&table.query), Ok)?;
            rename_columns(&mut rel.columns, name, &table.columns)?;
            let volatile = self.volatile_calls > before;
            self.text.common_tables.push(CommonTable { name: name.name.clone(), rel, volatile, reads: 0 });
        }
        Ok(())
    }

    pub(super) fn common_table(&mut self, name: &Ident) -> Result<Option<Rel>> {
        let Some(table) = self.text.common_tables.iter_mut().rev().find(|table| table.name == name.name) else {
            return Ok(None);
        };
        table.reads += 1;
        if table.volatile && table.reads > 1 {
            let error =
                Error::unsupported(format!("reading \"{}\" twice, when it calls a volatile function", name.name));
            return Err(error.with_hint("Put its rows in a temporary table.").at(name.position));
        }
        self.volatile_calls += usize::from(table.volatile);
        let open = Open::from(table.rel.clone());
        self.close(open).map(Some)
    }

    /// `None` if the table turns out not to read itself.
    fn recursive(
        &mut self,
        table: &ast::CommonTable,
        all: bool,
        left: &QueryBody,
        right: &QueryBody,
    ) -> Result<Option<Rel>> {
        let name = &table.name.name;
        let mut first = self.body(left)?;
        // Later rounds may give longer strings and other scales than the first.
        for item in &mut first.items {
            let value = self.settle(item.value.clone())?;
            let ty = value.ty.base();
            (item.value, item.origin) = (self.cast(value, &ty, Context::Implicit)?, None);
        }
        let mut first = self.close(first)?;
        rename_columns(&mut first.columns, &table.name, &table.columns)?;

        let work_name = self.unique_name(name);
        let rel = Rel { plan: work_table(&work_name, &first.columns)?, ..first.clone() };
        self.text.common_tables.push(CommonTable { name: name.clone(), rel, volatile: false, reads: 0 });
        let next = self.body(right);
        let reads = self.text.common_tables.pop().map_or(0, |table| table.reads);
        let next = next?;
        if reads == 0 {
            return Ok(None);
        }
        if reads > 1 || !scans(&next.input, &work_name)? {
            bail!(InvalidRecursion, "recursive reference to query \"{name}\" must appear once, and not in a subquery");
        }
        if !table.query.order_by.is_empty() || table.query.limit.is_some() || table.query.offset.is_some() {
            return Err(Error::unsupported("ORDER BY, LIMIT or OFFSET in a recursive query"));
        }
        refuse_over_stream(first.streaming || next.streaming, "recursion")?;
        if next.items.len() != first.columns.len() {
            bail!(SyntaxError, "each UNION query must have the same number of columns");
        }
        let mut exprs = Vec::new();
        for (number, (item, column)) in (1..).zip(next.items.into_iter().zip(&first.columns)) {
            let overall = self.common_type("UNION", &[column.typed(), item.value.clone()])?.base();
            if overall != column.ty {
                let ty = &column.ty;
                let message = format!("column {number} has type {ty} in non-recursive term but type {overall} overall");
                return Err(error!(DatatypeMismatch, "recursive query \"{name}\" {message}")
                    .with_hint("Cast the output of the non-recursive term to the correct type."));
            }
            if !all {
                self.sort_key(column.typed())?;
            }
            exprs.push(self.cast(item.value, &column.ty, Context::Implicit)?.expr.alias(&column.id));
        }
        let next = Arc::new(plan::project(next.input, exprs)?);
        let query = RecursiveQuery::try_new(work_name, Arc::new(first.plan), next, !all).sql()?;
        Ok(Some(Rel { plan: LogicalPlan::RecursiveQuery(query), ..first }))
    }
}

/// The rows of the round before.
fn work_table(name: &str, columns: &[Col]) -> Result<LogicalPlan> {
    let fields: Vec<_> = columns.iter().map(|column| Field::new(&column.id, column.ty.clone())).collect();
    let source = provider_as_source(Arc::new(CteWorkTable::new(name, columns::schema(&fields))));
    let scan =
        LogicalPlanBuilder::scan(TableReference::bare(name), source, None).and_then(LogicalPlanBuilder::build).sql()?;
    let unqualified =
        plan::all_columns(&scan).into_iter().zip(columns).map(|(expr, column)| Expr::alias(expr, &column.id));
    plan::project(scan, unqualified.collect())
}

fn scans(plan: &LogicalPlan, name: &str) -> Result<bool> {
    let visit = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) if scan.table_name.table() == name => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    Ok(plan.apply(visit).sql()? == TreeNodeRecursion::Stop)
}
