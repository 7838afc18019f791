//! Finding the materialized views that may answer a query: those that are current, and that its user may read.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use lakewire_catalog::{Effect, Id, Kind, Object, OnViolation, Privilege, Right, Root, SourceVersion};
use lakewire_planner::incremental::PlanDependencies;
use lakewire_planner::{Context, IntoSql, Summary, bind_recompute};
use lakewire_values::Result;

use crate::datasets::Datasets;
use crate::datasets::refresh::{acting_as, fingerprint};
use crate::execute::{BindingHost, Execution, SERIAL};
use crate::transaction::Snapshot;

/// Versions that only move rows between files leave a view current. It is stale without a look if it lags by more.
const MOST_IDLE_VERSIONS: i64 = 4;

/// The plan, and the views that it now reads.
pub(crate) fn answer_from_views(
    datasets: &Arc<Datasets>,
    execution: &Arc<Execution>,
    grants: &Arc<Root>,
    user: Id,
    mut plan: LogicalPlan,
) -> Result<(LogicalPlan, Vec<Id>)> {
    let (snapshot, mut used) = (&execution.snapshot, Vec::new());
    if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Join(_)))).sql()? {
        return Ok((plan, used));
    }
    let is_open = |table: Id| {
        let is_plain =
            |root: &Root| root.relation(table).is_ok_and(|relation| relation.policies.all().next().is_none());
        grants.allows(user, Right::Privilege(table, Privilege::Select))
            && is_plain(grants)
            && is_plain(&snapshot.root)
            && !snapshot.staged.tables.contains_key(&table)
    };
    let (mut tables, mut views) = (PlanDependencies::of(&plan).tables, Vec::new());
    for view in views_over(&snapshot.root, &tables) {
        let sources = &snapshot.root.cursor(view).sources;
        if sources
            .iter()
            .all(|source| tables.contains(&source.table) && is_open(source.table) && is_unchanged(snapshot, source))
            && is_open(view)
        {
            views.push((snapshot.files(view)?.iter().map(|file| file.rows).sum::<i64>(), view));
        }
    }
    views.sort();
    for (_, view) in views {
        // A view that cannot be bound as it stands is no concern of this query's.
        if snapshot.root.cursor(view).sources.iter().all(|source| tables.contains(&source.table))
            && let Ok(Some(summary)) = summary(datasets, execution, grants, snapshot.root.object(view)?)
            && let Some(rewritten) = summary.rewrite(&plan)?
        {
            (tables, plan) = (PlanDependencies::of(&rewritten).tables, rewritten);
            used.push(view);
        }
    }
    Ok((plan, used))
}

/// Also those that read the tables through plain views.
fn views_over(root: &Root, tables: &BTreeSet<Id>) -> BTreeSet<Id> {
    let (mut open, mut seen) = (Vec::from_iter(tables.iter().copied()), BTreeSet::new());
    while let Some(read) = open.pop() {
        for reader in root.dependents(read).filter(|reader| seen.insert(reader.id)) {
            open.extend((reader.kind() == Kind::View).then_some(reader.id));
        }
    }
    seen.retain(|reader| {
        root.kind_of(*reader) == Kind::MaterializedView && root.relation(*reader).is_ok_and(|view| view.populated)
    });
    seen
}

fn is_unchanged(snapshot: &Snapshot, seen: &SourceVersion) -> bool {
    let only_moved = || {
        snapshot
            .changes(seen.table, seen.version)
            .is_ok_and(|since| since.iter().all(|version| version.summary.effect == Effect::None))
    };
    snapshot.root.relation(seen.table).is_ok_and(|table| table.generation == seen.generation)
        && match snapshot.version(seen.table) - seen.version {
            0 => true,
            1..=MOST_IDLE_VERSIONS => only_moved(),
            _ => false,
        }
}

/// `None` unless the view's query means what it did at its last refresh.
fn summary(
    datasets: &Arc<Datasets>,
    execution: &Arc<Execution>,
    grants: &Arc<Root>,
    view: &Object,
) -> Result<Option<Summary<'static>>> {
    let (snapshot, root) = (&execution.snapshot, &execution.snapshot.root);
    let (cursor, relation) = (root.cursor(view.id), root.relation(view.id)?);
    let (Some(build), Some(definition)) = (&cursor.build, view.definition()) else { return Ok(None) };
    let (owner, settings) = acting_as(
        datasets,
        snapshot,
        grants,
        view.owner,
        root.object(view.parent)?,
        &definition.time_zone,
        execution.env.transaction_time,
    )?;
    let host = BindingHost::new(&execution.executor.transactions, snapshot, &settings, &execution.cancel);
    let refresh = bind_recompute(Context { root, grants, caller: &owner, host: &host }, view.id)?
        .authorize(grants, execution.clone())?;
    let [write] = &refresh.writes[..] else { return Ok(None) };
    let dependencies = PlanDependencies::of(&write.plan);
    let is_same = dependencies.untracked.is_none()
        && refresh.evolved.is_empty()
        && relation.expectations.iter().all(|rule| rule.on_violation != OnViolation::Drop)
        && refresh.tables.iter().all(|table| cursor.source(*table).is_some())
        && refresh.views.iter().all(|read| build.views.get(read).copied() == root.get(*read).map(Object::generation))
        && build.query == fingerprint(dependencies, relation, &refresh, &write.plan);
    Ok(is_same.then(|| Summary::new(root, write, &SERIAL)).flatten())
}
