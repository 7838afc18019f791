//! AUTO CDC. The target's state holds events, and a key's rows are a function of its events alone.
//!
//! A batch makes up to three writes: its events go into the state; the rows of their keys are computed anew, and the
//! target is changed where it differs; and under SCD type 1, the events that can no longer matter are forgotten.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use lakewire_catalog::{ColumnDefault, FlowKind, NameSet, Object};
use lakewire_syntax::ast::{ChangeRules, ColumnSet, Ident};
use lakewire_values::text::same_name;
use lakewire_values::{Field, Result, Type, Value, error};

use super::Feeding;
use super::aggregate::spelled_out;
use crate::bind::ddl::{Typing, column_type};
use crate::bind::dml::{Changes, relation_of};
use crate::bind::expr::literal;
use crate::bind::query::RowIds;
use crate::bind::scope::{Col, Rel, Typed, find_column};
use crate::bind::{Binder, plan};
use crate::kernels::{Action, EVENT_FIELDS};
use crate::{Operation, Write};

const PERIOD: [&str; 2] = ["__START_AT", "__END_AT"];
/// The state's first columns. The batch is told by its time, so two may share one, which only costs work.
const OWN_COLUMNS: [&str; 3] = ["__sequence", "__action", "__batch"];

pub(super) fn manner_of(rules: &ChangeRules) -> FlowKind {
    let names = |names: &[Ident]| names.iter().map(|name| name.name.to_lowercase()).collect();
    let set = |set: &ColumnSet| match set {
        ColumnSet::Only(list) => NameSet::Only(names(list)),
        ColumnSet::AllExcept(list) => NameSet::AllExcept(names(list)),
    };
    FlowKind::Changes {
        keys: names(&rules.keys),
        ignores_nulls: rules.ignores_nulls.as_ref().map(set),
        tracked: rules.tracked.as_ref().map(set),
    }
}

fn find<'c>(columns: &'c [Col], name: &Ident) -> Result<&'c Col> {
    let folded = Ident { quoted: false, name: name.name.to_lowercase(), ..name.clone() };
    find_column(columns, name)?.or(find_column(columns, &folded)?).ok_or_else(|| {
        error!(UndefinedColumn, "column \"{}\" is not among those that AUTO CDC takes from its source", name.name)
            .at(name.position)
    })
}

fn contains(set: &ColumnSet, name: &str) -> bool {
    let (ColumnSet::Only(list) | ColumnSet::AllExcept(list)) = set;
    list.iter().any(|listed| same_name(&listed.name, name)) == matches!(set, ColumnSet::Only(_))
}

fn is_action(action: &Col, wanted: Action) -> Expr {
    action.expr().eq(lit(wanted as i16))
}

/// The state, read once.
struct Events {
    plan: LogicalPlan,
    own: [Col; 3],
    columns: Vec<Col>,
    keys: Vec<Col>,
    ids: Option<RowIds>,
}

/// What the plans of one batch share.
struct Capture<'r> {
    state: Object,
    rules: &'r ChangeRules,
    batch: i64,
}

impl Binder<'_> {
    pub(super) fn capture_changes(
        &mut self,
        feeding: &mut Feeding,
        mut source: Rel,
        rules: &ChangeRules,
        typing: Typing,
    ) -> Result<()> {
        let mut added = source.columns.split_off(source.columns.len() - ChangeRules::EVENT_COLUMNS.len());
        let sequence = spelled_out(&source.plan, added[0].expr());
        for set in [Some(&rules.columns), rules.ignores_nulls.as_ref(), rules.tracked.as_ref()].into_iter().flatten() {
            let (ColumnSet::Only(list) | ColumnSet::AllExcept(list)) = set;
            list.iter().try_for_each(|name| find(&source.columns, name).map(drop))?;
        }
        if self.streams.tables.iter().any(|stream| stream.read_change_feed) {
            let keys = rules.keys.iter().map(|key| find(&source.columns, key).cloned()).collect::<Result<Vec<_>>>()?;
            source.plan =
                self.net_changes(source.plan, &source.columns, &keys, rules.deletes.then_some(&mut added[1]))?;
        }
        source.columns = match &rules.columns {
            ColumnSet::Only(list) => {
                list.iter().map(|name| find(&source.columns, name).cloned()).collect::<Result<_>>()?
            }
            set => source.columns.into_iter().filter(|column| contains(set, &column.name)).collect(),
        };
        rules.keys.iter().try_for_each(|key| self.sort_key(find(&source.columns, key)?.typed()).map(drop))?;
        self.order_key(added[0].typed())?;
        if !self.streams.files.is_empty() {
            // Keys that were rescued would all be NULL, and so one key.
            for key in &rules.keys {
                let is_key = self.internal_call("is_key", vec![find(&source.columns, key)?.typed()], Type::Bool);
                source.plan = plan::filter(source.plan, is_key.expr)?;
            }
        }

        let sequence_type = column_type(feeding.target.kind(), "SEQUENCE BY", added[0].ty.clone())?;
        let period = PERIOD
            .iter()
            .filter(|_| rules.tracked.is_some())
            .map(|name| Col { name: (*name).into(), ..added[0].clone() });
        let results: Vec<Col> = source.columns.iter().cloned().chain(period).collect();
        let fed = self.fit_target(feeding, &results, typing)?;
        let target = feeding.target.clone();
        let fed_fields =
            fed[..source.columns.len()].iter().map(|place| Ok(relation_of(&target)?.fields().swap_remove(*place)));
        let fed_fields = fed_fields.collect::<Result<Vec<_>>>()?;
        if let Some(name) = OWN_COLUMNS.iter().find(|name| fed_fields.iter().any(|field| same_name(&field.name, name)))
        {
            return Err(error!(DuplicateColumn, "AUTO CDC keeps the name \"{name}\" for itself")
                .with_hint("Leave the column out with COLUMNS * EXCEPT."));
        }
        let own = OWN_COLUMNS
            .into_iter()
            .zip([sequence_type.clone(), Type::Int2, Type::Int8])
            .map(|(name, ty)| Field::new(name, ty));
        let (state, rewrite) = self.widened_state(&target, own.chain(fed_fields).collect())?;
        feeding.writes.extend(rewrite);
        let capture = Capture { state, rules, batch: self.text.env.statement_time };
        feeding.signature += &format!("{sequence} {sequence_type}");

        feeding.writes.push(self.record_events(&capture, &target, source, &added)?);
        feeding.writes.push(self.apply_events(&capture, &target)?);
        if rules.tracked.is_none() {
            feeding.writes.push(self.forget_spent_events(&capture)?);
        }
        feeding.others.push(capture.state);
        Ok(())
    }

    /// The target's expectations judge the events that would give it a row.
    fn record_events(&mut self, capture: &Capture<'_>, target: &Object, source: Rel, added: &[Col]) -> Result<Write> {
        let mut when = |flag: &Col, clause: &str, action: Action| match flag.ty {
            Type::Bool => Ok((self.coerce(flag.typed(), &Type::Bool)?.expr, lit(action as i16))),
            _ => Err(error!(
                DatatypeMismatch,
                "argument of APPLY AS {clause} WHEN must be type boolean, not type {}", flag.ty
            )),
        };
        let branches = vec![when(&added[2], "TRUNCATE", Action::Truncate)?, when(&added[1], "DELETE", Action::Delete)?];
        let action = Typed::new(plan::case(None, branches, lit(Action::Upsert as i16), &Type::Int2), Type::Int2);
        let mut values = vec![Some(added[0].typed()), Some(action), Some(Typed::new(lit(capture.batch), Type::Int8))];
        let mut relation = relation_of(&capture.state)?.clone();
        let fed = relation_of(target)?;
        for column in &relation.columns[OWN_COLUMNS.len()..] {
            let given = source.columns.iter().find(|result| same_name(&result.name, &column.name));
            let (Some(given), Some(place)) = (given, fed.position(&column.name)) else {
                values.push(None);
                continue;
            };
            let value = self.unrounded(fed, &fed.columns[place], given.typed())?;
            values.push(Some(self.assign_by_name(value, &column.name, &column.ty)?));
        }
        relation.columns[0].not_null = true;
        let state = capture.state.with_relation(relation);
        let (input, row) = self.new_row(&state, source.plan, values)?;

        let (mut seen, mut absent) = (Vec::new(), Vec::new());
        for column in &relation_of(target)?.columns {
            let name = if same_name(&column.name, PERIOD[0]) { OWN_COLUMNS[0] } else { &column.name };
            let found = row.iter().find(|own| same_name(&own.name, name)).cloned().unwrap_or_else(|| {
                let null = self.new_column(name, column.ty.clone());
                absent.push((plan::null(&column.ty), null.id.clone()));
                null
            });
            seen.push(Col { name: column.name.clone(), ..found });
        }
        let only_upserts = |(verdict, expectation)| {
            (plan::case(None, vec![(is_action(&row[1], Action::Upsert), verdict)], lit(true), &Type::Bool), expectation)
        };
        let verdicts = self.verdicts(relation_of(target)?, &seen)?.into_iter().map(only_upserts).collect();
        let write = self.write_judged_rows(&state, Operation::Insert, plan::extend(input, absent)?, row, verdicts)?;
        let unordered =
            error!(NullValueNotAllowed, "the SEQUENCE BY value of an event for \"{}\" is null", target.name)
                .with_hint("Filter such events out, or give them a value with coalesce.");
        Ok(Write { checks: vec![unordered], ..write })
    }

    fn events(&mut self, capture: &Capture<'_>, row_ids: bool) -> Result<Events> {
        let (Rel { plan, mut columns, .. }, ids) = self.stored(&capture.state, row_ids)?;
        let own = std::array::from_fn(|_| columns.remove(0));
        let keys = capture.rules.keys.iter().map(|key| find(&columns, key).cloned()).collect::<Result<_>>()?;
        Ok(Events { plan, own, columns, keys, ids })
    }

    fn joined_on(
        &self,
        (left, left_keys): (LogicalPlan, &[Col]),
        (right, right_keys): (LogicalPlan, &[Col]),
        kind: JoinType,
    ) -> Result<LogicalPlan> {
        let pair = |(left, right): (&Col, &Col)| Ok((self.sort_key(left.typed())?, self.sort_key(right.typed())?));
        plan::join_on_keys(left, right, kind, left_keys.iter().zip(right_keys).map(pair).collect::<Result<_>>()?)
    }

    /// Those of the rows whose keys the batch has an event for. A truncation is an event for every key.
    fn touched(&mut self, capture: &Capture<'_>, rows: LogicalPlan, keys: &[Col]) -> Result<LogicalPlan> {
        let Events { plan, own: [_, _, batch], keys: own_keys, .. } = self.events(capture, false)?;
        let only_keys = |plan| plan::project(plan, own_keys.iter().map(Col::expr).collect());
        let mut touched = vec![only_keys(plan::filter(plan.clone(), batch.expr().eq(lit(capture.batch)))?)?];
        if capture.rules.truncates {
            let Events { plan: again, own: [_, action, batch], .. } = self.events(capture, false)?;
            let truncations =
                plan::filter(again, batch.expr().eq(lit(capture.batch)).and(is_action(&action, Action::Truncate)))?;
            let any = plan::limit(truncations, None, Some(lit(1i64)));
            touched.push(only_keys(plan::join(any, plan, JoinType::Inner, None)?)?);
        }
        self.joined_on((plan::union(touched)?, &own_keys), (rows, keys), JoinType::RightSemi)
    }

    /// Applies one of the kernels to the events of each touched key, and gives a row for each record that it returns.
    fn fold_events(
        &mut self,
        capture: &Capture<'_>,
        kernel: &str,
        fields: impl FnOnce(&[Field]) -> Vec<Field>,
    ) -> Result<Rel> {
        let Events { plan, own: [sequence, action, _], columns, keys, ids } = self.events(capture, true)?;
        let place = ids.into_iter().flat_map(|ids| [ids.file, ids.row]).map(|id| Typed::new(id, Type::Int8));
        let parts: Vec<Typed> =
            [sequence.typed(), action.typed()].into_iter().chain(place).chain(columns.iter().map(Col::typed)).collect();
        let names = [OWN_COLUMNS[0]; EVENT_FIELDS].into_iter().chain(columns.iter().map(|column| column.name.as_str()));
        let event_fields: Vec<Field> =
            names.zip(&parts).map(|(name, part)| Field::new(name, part.ty.clone())).collect();
        let result = self.new_column("folded", Type::Record(fields(&event_fields)));
        let event = self.internal_call("row", parts, Type::Record(event_fields));
        let events = self.new_column("events", event.ty.clone().array());

        let changes = plan::filter(plan, action.expr().not_eq(lit(Action::Truncate as i16)))?;
        let (touched, gathered) = (self.touched(capture, changes, &keys)?, self.gathered(event)?.alias(&events.id));
        let mut plan = self.grouped(touched, &keys, vec![gathered])?;
        let flags = |set: Option<&ColumnSet>| {
            let flags = columns.iter().map(|column| set.is_some_and(|set| contains(set, &column.name)).into());
            literal(Value::Array(flags.collect()), Type::Bool.array())
        };
        let third = match &capture.rules.tracked {
            Some(tracked) => flags(Some(tracked))?,
            None => {
                let truncations = self.truncations(capture)?;
                plan = plan::join(truncations.plan, plan, JoinType::Inner, None)?;
                truncations.columns[0].typed()
            }
        };
        let args = vec![events.typed(), flags(capture.rules.ignores_nulls.as_ref())?, third];
        let list = self.internal_call(kernel, args, result.ty.clone().array());
        let id = std::slice::from_ref(&result.id);
        let records = plan::unnest(plan::project(plan, vec![list.expr.alias(&result.id)])?, id, false)?;
        // Unnesting a record gives its fields. DataFusion would plan a call for each in time that grows with their count.
        let (plan, fields) = (plan::unnest(records, id, false)?, result.ty.fields().unwrap_or_default());
        let columns = Vec::from_iter(fields.iter().map(|field| self.new_column(&field.name, field.ty.clone())));
        let exprs =
            plan::all_columns(&plan).into_iter().zip(&columns).map(|(value, column)| value.alias(&column.id)).collect();
        Ok(Rel { plan: plan::project(plan, exprs)?, columns, streaming: false })
    }

    /// One row, which lists the sequence of every truncation.
    fn truncations(&mut self, capture: &Capture<'_>) -> Result<Rel> {
        let Events { plan, own: [sequence, action, _], .. } = self.events(capture, false)?;
        let truncation = self.anonymous_row(vec![sequence.typed()])?;
        let list = self.new_column("truncations", truncation.ty.clone().array());
        let gathered = self.gathered(truncation)?.alias(&list.id);
        let plan =
            plan::aggregate(plan::filter(plan, is_action(&action, Action::Truncate))?, Vec::new(), vec![gathered])?;
        Ok(Rel { plan, columns: vec![list], streaming: false })
    }

    fn apply_events(&mut self, capture: &Capture<'_>, target: &Object) -> Result<Write> {
        let (has_history, stored) = (capture.rules.tracked.is_some(), &relation_of(target)?.columns);
        let computed =
            self.fold_events(capture, if has_history { "history_rows" } else { "current_rows" }, |event| {
                let period = PERIOD.iter().filter(|_| has_history).map(|name| Field::new(*name, event[0].ty.clone()));
                event[EVENT_FIELDS..].iter().cloned().chain(period).collect()
            })?;
        let (old, ids) = self.stored(target, true)?;
        let ids = ids.ok_or_else(|| lakewire_values::Error::internal("a target has no row ids"))?;

        // Each column that the events give, as it is and as it should be.
        let (exists, mut pairs) = (self.unique_name("exists"), Vec::new());
        let mut exprs = vec![lit(true).alias(&exists)];
        for (column, old) in stored.iter().zip(&old.columns) {
            if let Some(value) = computed.columns.iter().find(|value| same_name(&value.name, &column.name)) {
                let new = self.new_column(&column.name, column.ty.clone());
                exprs.push(self.given(column, value.typed(), false)?.expr.alias(&new.id));
                pairs.push((old.clone(), new));
            }
        }
        let (old_columns, new_columns): (Vec<Col>, Vec<Col>) = pairs.into_iter().unzip();
        let start = has_history.then(|| Ident { name: PERIOD[0].into(), quoted: false, position: None });
        let identity = |columns: &[Col]| {
            capture.rules.keys.iter().chain(&start).map(|key| find(columns, key).cloned()).collect::<Result<Vec<_>>>()
        };
        let (old_identity, new_identity) = (identity(&old_columns)?, identity(&new_columns)?);
        let touched = self.touched(capture, old.plan, &old_identity[..capture.rules.keys.len()])?;
        let both = self.joined_on(
            (touched, &old_identity),
            (plan::project(computed.plan, exprs)?, &new_identity),
            JoinType::Full,
        )?;
        let mut bytes = |columns: &[Col]| {
            let row = self.anonymous_row(columns.iter().map(Col::typed).collect())?;
            Ok::<_, lakewire_values::Error>(self.internal_call("sort_key", vec![row], Type::Bytea).expr)
        };
        let (is_new, is_gone) = (ids.file.clone().is_null(), plan::column(&exists).is_null());
        let differs = bytes(&old_columns)?.not_eq(bytes(&new_columns)?);
        let changed = plan::filter(both, is_new.clone().or(is_gone).or(differs))?;

        let mut values = Vec::new();
        for (column, old) in stored.iter().zip(&old.columns) {
            values.push(match (new_columns.iter().find(|new| new.name == column.name), &column.default) {
                (Some(new), _) => Some(new.typed()),
                (None, Some(ColumnDefault::Generated(_))) => None,
                // A row keeps its identity, and whatever else no event gives.
                (None, _) => {
                    let first = vec![(is_new.clone(), self.default_value(target, column)?.expr)];
                    Some(Typed::new(plan::case(None, first, old.expr(), &column.ty), column.ty.clone()))
                }
            });
        }
        let (input, row) = self.new_row(target, changed, values)?;
        let add = Some((plan::column(&exists).is_not_null(), row));
        self.write(target, Operation::Merge, Changes { input, remove: Some(ids), add, returning: Vec::new() })
    }

    fn forget_spent_events(&mut self, capture: &Capture<'_>) -> Result<Write> {
        let spent = self.fold_events(capture, "spent_events", |event| event[2..EVENT_FIELDS].to_vec())?;
        let remove = Some(RowIds { file: spent.columns[0].expr(), row: spent.columns[1].expr() });
        self.write(
            &capture.state,
            Operation::Delete,
            Changes { input: spent.plan, remove, add: None, returning: Vec::new() },
        )
    }
}
