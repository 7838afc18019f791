//! The one refresh function, which a statement, a schedule and ASYNC all run.
//!
//! A refresh stages its rows together with its progress, and its caller commits them.

mod background;
mod scheduler;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use lakewire_catalog::{Change, Cursor, Failure, Id, Kind, RefreshRecord, SourceVersion, Technique, Trigger};
use lakewire_planner::system::Catalog;
use lakewire_planner::{Caller, Context, FileColumns, Refresh, bind_refresh};
use lakewire_values::datetime::TimeZone;
use lakewire_values::{Env, Result};

pub(crate) use background::refresh_in_background;
pub(crate) use scheduler::{next_run, start_scheduler};

use crate::cancel::Cancel;
use crate::execute::{self, BindingHost, Execution, LiveServer};
use crate::settings::Settings;
use crate::transaction::{Snapshot, Transaction};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub dataset: Id,
    pub full: bool,
    pub trigger: Trigger,
    /// Whether the refresh is all that its transaction does, so that a stream may commit batch by batch.
    pub alone: bool,
}

struct Run<'a> {
    transaction: &'a mut Transaction,
    cancel: &'a Cancel,
    request: Request,
    technique: Technique,
    rows: u64,
    rows_committed: u64,
}

/// The transaction holds the dataset's lock. Returns the count of rows written.
pub(crate) fn refresh(transaction: &mut Transaction, cancel: &Cancel, request: Request) -> Result<u64> {
    let Snapshot { core, root, .. } = transaction.snapshot()?;
    let (started, timer) = (core.clock.now(), Instant::now());
    let is_stream = root.object(request.dataset)?.kind() == Kind::StreamingTable;
    let goes_on = is_stream && !request.full && root.version(request.dataset).is_some();
    let technique = if goes_on { Technique::Incremental } else { Technique::Full };
    let mut run = Run { transaction, cancel, request, technique, rows: 0, rows_committed: 0 };
    let outcome = if is_stream { run.take_new_input() } else { run.recompute() };

    let record = RefreshRecord {
        dataset: request.dataset,
        name: root.name_parts(request.dataset),
        trigger: request.trigger,
        technique: run.technique,
        started,
        duration_micros: timer.elapsed().as_micros() as i64,
        rows_written: if outcome.is_ok() { run.rows } else { run.rows_committed },
        failure: outcome
            .as_ref()
            .err()
            .map(|error| Failure { sqlstate: error.state().code().into(), message: error.message().into() }),
    };
    let rows = run.rows;
    // A run that the server's stop cut short is still due.
    let scheduled_run =
        (request.trigger == Trigger::Schedule && !core.stopping.is_cancelled()).then_some((request.dataset, started));
    let mut outside = Transaction::begin(core);
    let recording = if outcome.is_ok() { transaction } else { &mut outside };
    recording.staged.refreshes.push_back(record);
    recording.staged.scheduled_run = scheduled_run;
    if let Err(error) = outside.commit() {
        tracing::warn!("could not record a failed refresh: {error}");
    }
    outcome
        .map(|()| rows)
        .map_err(|error| error.with_context(format!("refresh of {}", root.full_name(request.dataset))))
}

impl Run<'_> {
    /// Binds the dataset's query as its owner, over what the transaction sees now.
    fn bind(&mut self, files: FileColumns) -> Result<(Refresh, Arc<Execution>)> {
        let snapshot = self.transaction.snapshot()?;
        let root = snapshot.root.clone();
        let dataset = root.object(self.request.dataset)?;
        let schema = root.object(dataset.parent)?;
        let definition =
            std::iter::once(dataset).chain(root.children(dataset.id)).find_map(|object| object.definition());
        let zone = definition.map_or("UTC", |definition| &definition.time_zone);
        let statement_time = snapshot.core.clock.now().timestamp_micros();
        let env = Env {
            time_zone: TimeZone::parse(zone)?,
            transaction_time: self.transaction.started,
            statement_time,
            ..Env::default()
        };
        let mut caller = Caller {
            session_user: dataset.owner,
            user: dataset.owner,
            catalog: schema.parent,
            search_path: vec![schema.name.clone()],
            process_id: 0,
            env,
        };
        let owner = &root.object(dataset.owner)?.name;
        let settings = Settings::new(
            schema.parent,
            owner,
            root.is_superuser(dataset.owner),
            vec![("TimeZone".into(), zone.into())],
        )?;
        Catalog::attach(
            &mut caller,
            root.clone(),
            Arc::new(LiveServer::new(snapshot.clone(), dataset.owner, settings.clone())),
        );
        let host = BindingHost { snapshot: &snapshot, settings: &settings, cancel: self.cancel };
        let bound = bind_refresh(Context { root: &root, caller: &caller, host: &host }, dataset.id, files)?;
        let execution = Execution::new(snapshot, self.cancel.clone(), caller.env);
        Ok((bound.authorize(&*self.transaction.grants()?, execution.clone())?, execution))
    }

    /// Makes the transaction's own writes to the sources real versions, which the cursor can name.
    fn seal_sources(&mut self, plan: &Refresh) -> Result<()> {
        plan.tables.iter().chain(&plan.table_streams).try_for_each(|table| self.transaction.seal(*table, self.cancel))
    }

    fn recompute(&mut self) -> Result<()> {
        let (plan, _) = self.bind(FileColumns::AsDefined)?;
        self.seal_sources(&plan)?;
        let (plan, execution) = self.bind(FileColumns::AsDefined)?;
        let (progress, sources) = (plan.progress, versions(&execution.snapshot, &plan.tables)?);
        self.write(plan, &execution)?;
        self.advance(progress, sources)
    }

    fn write(&mut self, plan: Refresh, execution: &Execution) -> Result<()> {
        if !plan.evolved.is_empty() {
            self.transaction.flush(self.request.dataset)?;
            self.transaction.change(plan.evolved.into_iter().map(Change::put));
        }
        self.rows += execute::write(self.transaction, execution, plan.write)?.rows;
        Ok(())
    }

    fn advance(&mut self, progress: Id, sources: Vec<SourceVersion>) -> Result<()> {
        let batch = self.transaction.snapshot()?.root.cursor(progress).batch + 1;
        self.transaction.change([Change::Advance(progress, Arc::new(Cursor { batch, sources }))]);
        Ok(())
    }
}

fn versions(snapshot: &Snapshot, tables: &[Id]) -> Result<Vec<SourceVersion>> {
    let distinct: std::collections::BTreeSet<Id> = tables.iter().copied().collect();
    let version = |table| {
        Ok(SourceVersion {
            table,
            generation: snapshot.root.relation(table)?.generation,
            version: snapshot.version(table),
        })
    };
    distinct.into_iter().map(version).collect()
}
