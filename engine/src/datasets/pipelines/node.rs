//! Bringing one dataset of a pipeline up to date.

use std::time::{Duration, Instant};

use lakewire_catalog::{
    AuditEvent, AuditKind, DataSource, Failure, Id, RefreshRecord, Root, SourcesRead, Technique, Trigger,
};
use lakewire_planner::{Declaration, Step, bind_declaration};
use lakewire_values::{Error, Result, Severity, SqlState, bail};

use super::update::{Run, bind_locked};
use crate::datasets::progress::Status;
use crate::datasets::refresh::{Request, refresh};
use crate::execute;
use crate::transaction::Transaction;

const FIRST_WAIT: Duration = Duration::from_millis(250);

/// Four times as long after each failure, up to a minute.
pub(super) fn back_off(failures: u32) -> Duration {
    FIRST_WAIT.saturating_mul(4u32.saturating_pow(failures)).min(Duration::from_secs(60))
}

/// Conflicts, lost connections, scarce resources and failed input or output.
fn may_pass(error: &Error) -> bool {
    let state = error.state();
    matches!(state, SqlState::SerializationFailure | SqlState::DeadlockDetected | SqlState::IoError)
        || matches!(&state.code()[..2], "08" | "53")
}

impl Run {
    pub fn run_node(&self, node: usize, horizon: &Root) -> Result<()> {
        let retries = self.outline.object.pipeline().map_or(Ok(0), |pipeline| pipeline.retries())?;
        let started = Instant::now();
        self.progress(node, |progress| {
            // Most runs of a continuous update only look.
            if !self.is_continuous || progress.status != Status::Completed {
                (progress.status, progress.since) = (Status::Running, Some(started));
            }
        });
        let mut failures = 0;
        let mut sources = SourcesRead::default();
        let outcome = loop {
            match self.attempt(node, horizon, &mut sources) {
                Err(error) if may_pass(&error) && failures < retries && !self.is_continuous => {
                    if let Err(stopped) = self.cancel.wait(tokio::time::sleep(back_off(failures))) {
                        break Err(stopped);
                    }
                    failures += 1;
                }
                outcome => break outcome,
            }
        };
        self.progress(node, |progress| {
            progress.since = None;
            progress.error = outcome.as_ref().err().map(Failure::from);
            progress.sources = sources;
            progress.status = match &outcome {
                Ok(_) => Status::Completed,
                Err(_) if self.cancel.token.is_cancelled() => Status::Stopped,
                Err(_) => Status::Failed,
            };
            if !matches!(outcome, Ok(None)) {
                progress.spent += started.elapsed();
            }
            if let Ok(Some(record)) = &outcome {
                progress.technique = Some(record.technique);
                progress.counts.add(record.counts.clone());
            }
            progress.technique = progress.technique.or(outcome.is_ok().then_some(Technique::NoOp));
        });
        if let Some(denial) = outcome.as_ref().err().filter(|error| error.state() == SqlState::InsufficientPrivilege) {
            let objects = denial.object().into_iter().map(String::from).chain([self.tag.name.clone()]).collect();
            self.datasets.transactions.audit.record([AuditEvent {
                objects,
                failure: Some(denial.into()),
                ..self.audit_event(AuditKind::Denial, "REFRESH")
            }]);
        }
        outcome.map(drop)
    }

    fn audit_event(&self, kind: AuditKind, action: &str) -> AuditEvent {
        self.datasets.transactions.audit_event(kind, action, Some(self.outline.object.owner))
    }

    /// Adds to `sources` what its error and its warnings may quote.
    fn attempt(&self, node: usize, horizon: &Root, sources: &mut SourcesRead) -> Result<Option<RefreshRecord>> {
        let mut transaction = self.datasets.transactions.begin();
        let defined = self.define(&mut transaction, node, horizon, sources);
        let request = defined.inspect_err(|error| match self.cancel.token.is_cancelled() {
            true => self.tell(node, Status::Stopped, None),
            false => self.tell(node, Status::Failed, Some((error.into(), sources.clone()))),
        })?;
        let _slot = self.cancel.wait(self.datasets.refresh_slots.acquire())?;
        let outcome = request
            .map(|request| refresh(&self.datasets, &mut transaction, &self.cancel, request, sources))
            .transpose();
        let warnings = transaction.notices.take().into_iter().filter(|notice| notice.severity == Severity::Warning);
        if !self.is_continuous {
            self.report.warnings.lock().push((warnings.collect(), sources.clone()));
        }
        outcome?;
        let record = transaction.staged.refreshes.back().cloned();
        transaction.commit().map(|()| record)
    }

    /// Stages the node's definition if it has changed, and gives its refresh. A view has none.
    fn define(
        &self,
        transaction: &mut Transaction,
        node: usize,
        horizon: &Root,
        sources: &mut SourcesRead,
    ) -> Result<Option<Request>> {
        let starts_over = self.selection.full.contains(&self.outline.nodes[node].key);
        let (Declaration { relation, steps, is_new }, execution) =
            bind_locked(&self.datasets, transaction, &self.outline.object, &self.cancel, sources, |context| {
                bind_declaration(context, &self.outline, node, starts_over)
            })?;
        let (is_redefined, existed) = (!steps.is_empty(), execution.snapshot.root.get(relation).is_some());
        for step in steps {
            match step {
                Step::Change(change) => transaction.change([change]),
                // It checks the stored rows, as they truly are, against new constraints.
                Step::Write(write) => {
                    if let Err(error) = execute::write(transaction, &execution, *write) {
                        sources.sources.insert(DataSource::Relation { id: relation, policies: None });
                        return Err(error);
                    }
                }
                Step::Notice(notice) => transaction.notices.push(notice),
                _ => return Err(Error::internal("a declaration does more than define")),
            }
        }
        let root = transaction.snapshot()?.root;
        let kind = root.kind_of(relation);
        if is_redefined {
            let event = self.audit_event(AuditKind::Ddl, &format!("CREATE {}", kind.keyword()));
            transaction
                .staged
                .audit
                .push_back(AuditEvent { objects: vec![root.full_name(relation), self.tag.name.clone()], ..event });
        }
        if !kind.is_dataset() {
            return Ok(None);
        }
        transaction.held_versions = self.held_versions(&root, horizon, relation)?;
        let trigger = if self.is_continuous { Trigger::Continuous } else { Trigger::Pipeline };
        let request = Request::new(relation, is_new || starts_over && existed, trigger);
        Ok(Some(Request {
            creating: is_new || !existed,
            update: Some((self.tag.pipeline, self.tag.id)),
            alone: !is_redefined,
            ..request
        }))
    }

    /// The versions that the sources outside the pipeline had at the horizon.
    fn held_versions(&self, root: &Root, horizon: &Root, dataset: Id) -> Result<Vec<(Id, i64)>> {
        let is_outside = |table: &Id| root.pipeline_of(*table).is_none_or(|pipeline| pipeline.id != self.tag.pipeline);
        let cursors: Vec<_> =
            root.flows(dataset).iter().map(|flow| flow.id).chain([dataset]).map(|id| root.cursor(id)).collect();
        let mut held = Vec::new();
        for (table, version) in root
            .sources_of(dataset)
            .into_iter()
            .filter(is_outside)
            .filter_map(|table| Some((table, horizon.version(table)?)))
        {
            if root.relation(table)?.generation != horizon.relation(table)?.generation {
                bail!(ObjectNotInPrerequisiteState, "{} was replaced during the update", root.full_name(table));
            }
            // A refresh of the dataset alone may have read further since.
            let read = cursors.iter().filter_map(|cursor| cursor.source(table)).map(|seen| seen.version);
            held.push((table, read.fold(version, i64::max)));
        }
        Ok(held)
    }
}
