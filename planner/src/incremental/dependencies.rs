//! What a plan's result depends on, apart from the rows of its tables.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use lakewire_catalog::Id;

use crate::kernels::{Call, Subquery, called, names_objects};
use crate::system::SYSTEM;
use crate::{Source, SourceKind};

pub struct PlanDependencies {
    /// Something that may change while no table does, as a reason for a full refresh.
    pub untracked: Option<String>,
    /// Whether an expression may give another value for the same row.
    pub varies: bool,
    /// Those whose latest versions it reads.
    pub tables: BTreeSet<Id>,
    /// Of its constants and types, which binding fixes. It is the same when a source is renamed or gains a column.
    hasher: DefaultHasher,
}

/// Visits each expression and each leaf of a plan, and of the subqueries in it.
pub(super) fn walk(plan: &LogicalPlan, visit: &mut dyn FnMut(Found<'_>)) {
    let in_expr = |expr: &Expr, visit: &mut dyn FnMut(Found<'_>)| {
        expr.apply(|expr| {
            match called::<Subquery>(expr) {
                Some((subquery, _)) => walk(&subquery.plan, visit),
                None => visit(Found::Expr(expr)),
            }
            Ok(TreeNodeRecursion::Continue)
        })
    };
    let in_node = |node: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(Source { kind, .. }) = scan.source.downcast_ref()
        {
            visit(Found::Source(kind));
            let args = if let SourceKind::Function { args, .. } = kind { &args[..] } else { &[] };
            args.iter().try_for_each(|(arg, _)| in_expr(arg, visit).map(drop))?;
        }
        node.apply_expressions(|expr| in_expr(expr, visit))
    };
    plan.apply(in_node).expect("the visitor cannot fail");
}

pub(super) enum Found<'p> {
    Expr(&'p Expr),
    Source(&'p SourceKind),
}

impl PlanDependencies {
    pub fn of(plan: &LogicalPlan) -> Self {
        let mut dependencies =
            Self { untracked: None, varies: false, tables: BTreeSet::new(), hasher: DefaultHasher::new() };
        plan.schema().fields().iter().for_each(|field| field.data_type().hash(&mut dependencies.hasher));
        walk(plan, &mut |found| {
            let untracked = match found {
                Found::Expr(expr) => dependencies.note(expr).inspect(|_| dependencies.varies = true),
                Found::Source(SourceKind::Files { .. } | SourceKind::Kafka { .. }) => Some(
                    "it reads files or Kafka, whose changes are not tracked; load them into a streaming table".into(),
                ),
                Found::Source(SourceKind::TableFiles { .. } | SourceKind::TableChanges { .. }) => {
                    Some("it reads the history of a table".into())
                }
                Found::Source(SourceKind::Events { .. }) => Some("it reads an event log".into()),
                Found::Source(SourceKind::System { table, .. }) => {
                    Some(format!("it reads the system table {}", table.name))
                }
                Found::Source(SourceKind::Table { table, .. }) => {
                    dependencies.tables.insert(*table);
                    None
                }
                Found::Source(_) => None,
            };
            dependencies.untracked = dependencies.untracked.take().or(untracked);
        });
        dependencies
    }

    /// Equal for two bindings of a view that mean the same, and were given the same `facts`.
    pub fn fingerprint(mut self, facts: impl Hash) -> u64 {
        facts.hash(&mut self.hasher);
        self.hasher.finish()
    }

    fn note(&mut self, expr: &Expr) -> Option<String> {
        if let Expr::Literal(value, _) = expr {
            value.hash(&mut self.hasher);
        }
        let Expr::ScalarFunction(function) = expr else { return None };
        let name = function.name();
        if let Some((call, _)) = called::<Call>(expr) {
            (&call.arg_types, &call.result).hash(&mut self.hasher);
            let is_system = SYSTEM.overloads(name).iter().any(|known| std::ptr::eq(known, call.function.0));
            if is_system || call.arg_types.iter().chain([&call.result]).any(names_objects) {
                return Some(format!("its call of {name}() looks into the catalog or the session"));
            }
        }
        match function.func.signature().volatility {
            // It only hides a value from the optimizer.
            _ if name == "opaque" => None,
            Volatility::Immutable => None,
            Volatility::Stable => {
                Some(format!("{name}() depends on the clock; move it to a plain view above this one"))
            }
            Volatility::Volatile => Some(format!("{name}() gives another value each time")),
        }
    }
}
