//! The start of a full refresh: forgetting what a table holds and what its flows have read.

use std::sync::Arc;

use lakewire_catalog::{Change, Cursor, Effect, FilesRead, Flow, Id, Kind, Object, Relation, VersionSummary};
use lakewire_planner::{FileColumns, TableStart};
use lakewire_values::{Result, error};

use super::Run;
use super::binding::Prepared;
use crate::connectors::files::{Comparison, FileSource};
use crate::connectors::kafka;
use crate::runtime::Notices;
use crate::transaction::{file_key, files_read};

impl Run<'_> {
    /// Empties the table and its states, and infers the columns of its files anew. A sink keeps what it has sent.
    pub(super) fn start_over(&mut self, sample: bool) -> Result<()> {
        let (dataset, root) = (self.request.dataset, self.transaction.snapshot()?.root);
        let (target, relation) = (root.object(dataset)?, root.relation(dataset)?);
        self.transaction.change(root.states(dataset).map(|state| Change::Remove(state.id)));
        if target.kind() == Kind::StreamingTable && self.request.full {
            self.transaction.truncate(dataset, "WRITE")?;
            self.transaction.change([Change::put(target.with_relation(Relation {
                generation: relation.generation + 1,
                provenance: Default::default(),
                ..relation.clone()
            }))]);
        }
        let mut losses =
            Vec::from_iter(relation.provenance.has_dropped_flow.then(|| "a flow that fed it was dropped".to_owned()));
        for flow in root.flows(dataset) {
            let old = self.cursor(flow.id)?;
            if let Some(stored) = flow.flow() {
                let mut fresh = Flow { outdated: false, state_origin: None, ..stored.clone() };
                if let Some(zone) = fresh.stated_time_zone.take() {
                    fresh.definition.time_zone = zone;
                }
                self.transaction.change([Change::put(flow.with_flow(fresh))]);
            }
            if flow.definition().is_some() {
                let bound = self.bind_flow(flow.id, FileColumns::InferAgain { sample })?;
                losses.extend(self.losses(flow.id, &old, &bound)?);
                let described = bound.plan.evolved.into_iter().filter(|object| [dataset, flow.id].contains(&object.id));
                self.transaction.change(described.map(Change::put));
            } else if old.has_begun() {
                losses.push(format!("the source of \"{}\" was dropped", flow.name));
            }
            self.transaction.staged.files_read.push_back(FilesRead {
                flow: flow.id,
                reset: true,
                forgotten: Arc::new([]),
                files: Arc::new([]),
            });
            self.advance(flow.id, old.started_over())?;
        }
        for loss in losses.into_iter().filter(|_| target.kind() == Kind::StreamingTable) {
            let warning = error!(Warning, "the full refresh cannot rebuild all that \"{}\" held: {loss}", target.name);
            self.transaction.notices.warn(warning.with_hint(
                "Inside BEGIN, ROLLBACK undoes it. The property pipelines.reset.allowed = false forbids it.",
            ));
        }
        Ok(())
    }

    /// What a flow has read that it would not find again.
    fn losses(&self, flow: Id, old: &Cursor, bound: &Prepared) -> Result<Vec<String>> {
        let (snapshot, streams, mut losses) = (&bound.snapshot, &bound.plan.streams, Vec::new());
        let mut gone = files_read(snapshot, flow)?;
        for (read, _) in
            streams.files.iter().filter(|(read, _)| read.include_existing && !gone.is_empty()).collect::<Vec<_>>()
        {
            let source = FileSource::new(snapshot.places(), read.clone(), &bound.env, self.cancel, &snapshot.notices)?;
            for file in source.list()? {
                let key = file_key(snapshot, &file.path);
                let is_kept = |then| {
                    file.looks_like(then)
                        || source.compare(&file, then).is_ok_and(|now| !matches!(now, Comparison::Rewritten))
                };
                if gone.get(key).is_some_and(is_kept) {
                    gone.remove(key);
                }
            }
        }
        if let Some(first) = gone.keys().min() {
            losses.push(format!(
                "{} of the files that it has read are gone, changed or left out, such as \"{first}\"",
                gone.len()
            ));
        }
        let (root, history) = (&snapshot.root, |table, after| snapshot.storage.reader.summaries(table, after));
        let mut changed = Vec::new();
        for seen in &old.sources {
            let stream = streams.tables.iter().find(|stream| stream.table == seen.table);
            let is_lost = |version: &VersionSummary| match stream.map(|stream| stream.start) {
                Some(TableStart::Latest) => version.effect != Effect::None && version.version <= seen.version,
                _ => version.effect == Effect::Changes,
            };
            changed.extend(
                (stream.is_none() || history(seen.table, seen.first)?.iter().any(is_lost)).then_some(seen.table),
            );
        }
        for table in
            bound.plan.tables.iter().filter(|_| root.get(flow).and_then(Object::flow).is_some_and(|flow| flow.once))
        {
            let is_lost = |version: &VersionSummary| {
                version.effect == Effect::Changes && old.began.is_some_and(|began| version.time > began)
            };
            changed.extend(history(*table, -1)?.iter().any(is_lost).then_some(*table));
        }
        for table in changed {
            let name = root.get(table).map_or("a source".into(), |_| root.full_name(table));
            losses.push(format!("{name} would not give all the rows that it gave before"));
        }
        for read in &streams.topics {
            for span in kafka::stream_spans(read, &old.started_over(), self.cancel, &Notices::default())? {
                let seen = old.offsets.get(&span.topic).and_then(|partitions| partitions.get(&span.partition));
                if let Some(seen) = seen.filter(|seen| seen.first < seen.next.min(span.start)) {
                    losses.push(format!(
                        "partition {} of \"{}\" was read from offset {}, and would now be from {}",
                        span.partition, span.topic, seen.first, span.start
                    ));
                }
            }
        }
        Ok(losses)
    }
}
