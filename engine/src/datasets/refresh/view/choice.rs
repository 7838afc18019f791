//! Choosing how a materialized view is refreshed.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use lakewire_catalog::{Id, Namespace, RefreshPolicy, Relation, Root, ViewBuild};
use lakewire_planner::Refresh;
use lakewire_planner::incremental::{PlanDependencies, Strategy};
use lakewire_values::{Error, Result, error};

use super::sources::Sources;
use super::{cost, state_name};
use crate::datasets::refresh::Run;
use crate::datasets::refresh::binding::Prepared;

pub(super) enum RefreshPlan {
    Skip,
    Incremental,
    /// With the reason.
    Full(String),
}

pub(super) struct Choice {
    pub way: RefreshPlan,
    /// Unless nothing is to be done, or the view can never be refreshed incrementally.
    pub strategy: Option<Strategy>,
    pub sources: Sources,
    /// With the costs and the states of earlier refreshes.
    pub build: ViewBuild,
}

pub(super) fn strict_refusal(root: &Root, view: Id, reason: &str) -> Error {
    let name = root.full_name(view);
    error!(ObjectNotInPrerequisiteState, "{name} cannot be refreshed incrementally: {reason}")
        .with_detail("Its refresh policy is INCREMENTAL STRICT.")
        .with_hint(format!("Run REFRESH MATERIALIZED VIEW {name} FULL."))
}

pub(super) fn obstacle(root: &Root, table: Id, reason: &str) -> String {
    format!("{} {reason}", root.full_name(table))
}

/// Equal for two bindings of a view that give the same rows from the same sources.
pub(crate) fn fingerprint(
    dependencies: PlanDependencies,
    view: &Relation,
    refresh: &Refresh,
    plan: &LogicalPlan,
) -> u64 {
    let rules = Vec::from_iter(view.expectations.iter().map(|rule| (&rule.predicate, rule.on_violation.name())));
    dependencies.fingerprint((view.generation, rules, refresh.protection, plan.schema().fields().len()))
}

impl Run<'_> {
    pub(super) fn choose(&mut self, bound: &Prepared, plan: &LogicalPlan) -> Result<Choice> {
        let (root, view) = (&bound.snapshot.root, self.request.dataset);
        let (relation, cursor, dependencies) = (root.relation(view)?, root.cursor(view), PlanDependencies::of(plan));
        let (policy, untracked) = (relation.policy, dependencies.untracked.clone());
        let query = fingerprint(dependencies, relation, &bound.plan, plan);
        let views = bound.plan.views.iter().map(|view| Ok((*view, root.object(*view)?.generation())));
        let build =
            ViewBuild { query, views: views.collect::<Result<_>>()?, ..cursor.build.clone().unwrap_or_default() };
        let sources = Sources::find(&bound.snapshot, &bound.plan, &cursor)?;

        // Starting afresh is no falling back, so every policy allows it.
        let start = match &cursor.build {
            _ if self.request.creating || !relation.populated => Some("it has no rows yet"),
            _ if self.request.full => Some("FULL was asked for"),
            Some(_) if sources.gap.is_some() || untracked.is_some() => None,
            Some(old) if old.query == query && bound.plan.evolved.is_empty() => None,
            _ => Some(
                "its columns, its expectations, a source's row filter or mask, or a constant such as 'today' changed",
            ),
        };
        if start.is_none() && untracked.is_none() && sources.gap.is_none() && sources.changes.is_empty() {
            return Ok(Choice { way: RefreshPlan::Skip, strategy: None, sources, build });
        }
        let never = untracked.or((policy == RefreshPolicy::Full).then(|| "its refresh policy is FULL".into()));
        let strategy = never.is_none().then(|| self.strategy(bound, plan)).transpose()?;
        let obstacles = || strategy.iter().flat_map(|strategy| &strategy.obstacles);
        let describe = |(table, reason): (&Id, &String)| obstacle(root, *table, reason);
        let is_hopeless = strategy.as_ref().is_some_and(|strategy| strategy.is_hopeless(&bound.plan.tables));

        let is_strict = policy == RefreshPolicy::IncrementalStrict;
        if self.request.creating && (is_strict || policy == RefreshPolicy::Incremental) {
            let blocked = obstacles().next().filter(|_| is_strict || is_hopeless).map(describe);
            if let Some(reason) = never.clone().or(blocked) {
                return Err(error!(
                    FeatureNotSupported,
                    "{} cannot be refreshed incrementally: {reason}",
                    root.full_name(view)
                )
                .with_hint("Change the query, or give it REFRESH POLICY AUTO."));
            }
        }
        let blocked = obstacles().find(|(table, _)| sources.changes.contains_key(table)).map(describe);
        let way = match (start, never.or(sources.gap.clone()).or(blocked)) {
            (Some(reason), _) => RefreshPlan::Full(reason.into()),
            (None, Some(reason)) if is_strict => return Err(strict_refusal(root, view, &reason)),
            (None, Some(reason)) => RefreshPlan::Full(reason),
            _ if build.states != strategy.as_ref().map(Strategy::fingerprint) => {
                RefreshPlan::Full("its stored state is of another version of Lakewire".into())
            }
            _ if policy == RefreshPolicy::Auto => match cost::favours_full(&build, sources.size) {
                Some(_) if bound.plan.conceals => RefreshPlan::Full("this is likely to be quicker".into()),
                reason => reason.map_or(RefreshPlan::Incremental, RefreshPlan::Full),
            },
            _ => RefreshPlan::Incremental,
        };
        Ok(Choice { way, strategy: strategy.filter(|_| !is_hopeless), sources, build })
    }

    pub(super) fn strategy(&mut self, bound: &Prepared, plan: &LogicalPlan) -> Result<Strategy> {
        let (snapshot, view) = (&bound.snapshot, self.request.dataset);
        let mut state_id = |stage| match snapshot.root.child(view, Namespace::Relations, &state_name(stage)) {
            Some(state) => Ok(state.id),
            None => self.datasets.transactions.new_id(),
        };
        self.execution(bound, &Arc::default())?.strategy(plan.clone(), &mut state_id)
    }
}
