//! REFRESH, and the plan that one refresh runs.

use std::collections::BTreeMap;

use lakewire_catalog::{Body, Change, Id, Kind, Object, Privilege, Relation, Right};
use lakewire_syntax::ast;
use lakewire_values::datetime::TimeZone;
use lakewire_values::{Env, Error, Field, Result, bail, error};

use super::ddl::{feed_columns, only_adds_fields};
use super::names::{kind_of, wrong_kind};
use super::{Binder, Streams, Text};
use crate::{Bound, Command, Context, LockMode, Operation, Parameters, Refresh, Step};

/// What to do about the columns of the files that a streaming table reads.
pub enum FileColumns {
    AsDefined,
    InferAgain,
    /// By the key of each read whose files now have more.
    Widened(BTreeMap<String, Vec<Field>>),
}

/// The caller must be the dataset's owner.
pub fn bind_refresh(context: Context<'_>, dataset: Id, files: FileColumns) -> Result<Bound<Refresh>> {
    let mut binder = Binder::new(context, Parameters::default());
    let object = context.root.object(dataset)?;
    let (progress, evolved, write) = match object.kind() {
        Kind::MaterializedView => binder.recompute(object)?,
        _ => binder.run_flow(object, files)?,
    };
    let (tables, table_streams, file_streams) =
        (binder.tables_read.clone(), binder.table_streams.clone(), binder.file_streams.clone());
    Ok(binder.finish(Refresh { progress, evolved, write, tables, table_streams, file_streams }))
}

type Run = (Id, Vec<Object>, crate::Write);

impl<'a> Binder<'a> {
    pub(super) fn refresh(&mut self, refresh: &ast::Refresh) -> Result<Command> {
        let ast::Refresh { kind, name, full, asynchronous, concurrently, no_data } = refresh;
        let (object, kind) = (self.relation(name)?, kind_of(*kind));
        if !object.kind().is_dataset() || kind != Kind::Table && kind != object.kind() {
            let wanted =
                if kind == Kind::Table { "streaming table or a materialized view".into() } else { kind.to_string() };
            return Err(wrong_kind(object, wanted).at(name.position()));
        }
        self.need(Right::Privilege(object.id, Privilege::Refresh));
        let (dataset, full, relation) = (object.id, *full, self.root.relation(object.id)?);
        let resets = full && object.kind() == Kind::StreamingTable;
        if resets
            && relation
                .properties
                .get("pipelines.reset.allowed")
                .is_some_and(|allowed| allowed.eq_ignore_ascii_case("false"))
        {
            return Err(error!(ObjectNotInPrerequisiteState, "\"{}\" may not be refreshed in full", object.name)
                .with_detail("Its property pipelines.reset.allowed is false."));
        }
        if *concurrently && !relation.populated {
            bail!(FeatureNotSupported, "CONCURRENTLY cannot be used when the materialized view is not populated");
        }
        if !asynchronous {
            self.lock(dataset, if resets { LockMode::Exclusive } else { LockMode::Write });
        }
        let steps = match (no_data, asynchronous) {
            (true, _) if *concurrently || *asynchronous || object.kind() != Kind::MaterializedView => {
                bail!(SyntaxError, "WITH NO DATA is for a materialized view, without CONCURRENTLY or ASYNC")
            }
            (true, _) => {
                let emptied = Relation { populated: false, generation: relation.generation + 1, ..relation.clone() };
                vec![Step::Change(Change::put(object.with_relation(emptied))), Step::Truncate(dataset)]
            }
            (false, true) => vec![Step::RefreshLater { dataset, full }],
            (false, false) => vec![Step::Refresh { dataset, full, creating: false }],
        };
        Ok(Command::Steps { tag: format!("REFRESH {}", object.kind().keyword()), steps })
    }

    /// The text of a view, a materialized view or a flow, as it is bound when it runs.
    pub(super) fn running_text(&self, defined: &Object) -> Result<Text> {
        let definition = defined.definition().ok_or_else(|| Error::internal("a refresh has no query"))?;
        let env = Env { time_zone: TimeZone::parse(&definition.time_zone)?, ..self.text.env.clone() };
        let mut text = self.stored_text(defined, definition, env);
        if defined.kind() == Kind::Flow {
            let table = self.root.relation(defined.parent)?;
            let declared = table.columns.iter().filter(|column| definition.declared.contains(&column.id));
            let query = lakewire_syntax::parse_query(&definition.text)?;
            text.streams = Streams::Allowed(super::ddl::file_hints(declared, &query));
        }
        Ok(text)
    }

    pub(super) fn flow_of(&self, table: Id) -> Option<&'a Object> {
        self.root.children(table).find(|child| child.kind() == Kind::Flow)
    }

    fn recompute(&mut self, view: &Object) -> Result<Run> {
        let (rel, _) = self.stored_query(self.running_text(view)?)?;
        let mut relation = Relation { populated: true, ..self.root.relation(view.id)?.clone() };
        let mut values = Vec::new();
        for (column, result) in relation.columns.iter_mut().zip(&rel.columns) {
            if only_adds_fields(&column.ty, &result.ty) {
                column.ty = result.ty.clone();
            }
            values.push(Some(self.assign(result.typed(), &column.name, &column.ty)?));
        }
        let updated = view.with_relation(relation);
        let write = self.write_rows(&updated, Operation::Overwrite, rel.plan, values)?;
        Ok((view.id, Vec::from_iter((updated != *view).then_some(updated)), write))
    }

    fn run_flow(&mut self, table: &Object, files: FileColumns) -> Result<Run> {
        let flow = self.flow_of(table.id).filter(|flow| flow.definition().is_some()).ok_or_else(|| {
            error!(
                ObjectNotInPrerequisiteState,
                "streaming table \"{}\" has no query, since its source was dropped", table.name
            )
            .with_hint("Give it one with CREATE OR REFRESH STREAMING TABLE.")
        })?;
        let mut text = self.running_text(flow)?;
        let retypes = matches!(files, FileColumns::InferAgain);
        text.infers_again = retypes;
        let mut definition = text.frozen.clone().unwrap_or_default();
        if let FileColumns::Widened(schemas) = files {
            definition.file_schemas.extend(schemas);
            text.frozen = Some(definition.clone());
        }
        let (rel, recorded) = self.stored_query(text)?;
        definition.file_schemas = recorded.file_schemas;

        let mut relation = self.root.relation(table.id)?.clone();
        let fed = feed_columns(&mut relation, &rel.columns, &definition.declared, retypes)?;
        let mut values = vec![None; relation.columns.len()];
        for (index, result) in fed.into_iter().zip(&rel.columns) {
            values[index] = Some(self.given(&relation.columns[index], result.typed(), false)?);
        }
        let (updated, redefined) =
            (table.with_relation(relation), Object { body: Body::Flow(definition), ..flow.clone() });
        if retypes {
            self.expect_dependents_intact(&updated)?;
        }
        let write = self.write_rows(&updated, Operation::Insert, rel.plan, values)?;
        let evolved = [(updated, table), (redefined, flow)].into_iter().filter(|(new, old)| new != *old);
        Ok((flow.id, evolved.map(|(new, _)| new).collect(), write))
    }
}
