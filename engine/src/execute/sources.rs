//! Turning the leaves of a plan into streams of rows.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, TableScan, UserDefinedLogicalNode};
use datafusion::parquet::file::properties::DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use lakewire_catalog::{DataFile, Id, Kind};
use lakewire_planner::optimize::Expected;
use lakewire_planner::{Fence, IntoDataFusion, IntoSql, Source, SourceKind, columns, optimize, system};
use lakewire_values::functions::Args;
use lakewire_values::{Error, Result, Value};
use parking_lot::Mutex;

use super::expected::ExpectedExec;
use super::scan::{Added, Scan};
use super::table::{Table, TableScanExec};
use super::{Execution, FenceExec, Planned, SERIAL, TableFile};
use crate::cloud::credential_at;
use crate::events::event_rows;
use crate::files::{Decoding, FileSource, MarkSurvey, Reading, batches, deciding_columns};
use crate::kafka;

/// A system table by its address, the catalog that it shows, and the columns that are read.
pub(super) type SystemRead = (usize, Id, Vec<usize>);

pub(super) struct Leaves {
    pub execution: Arc<Execution>,
    pub purpose: ScanPurpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScanPurpose {
    Query,
    /// A refresh's search for a few keys. In large files, DataFusion's scan finds them by the page indexes.
    Lookup,
    /// The part of a query that workers run.
    Spread,
}

#[async_trait]
impl ExtensionPlanner for Leaves {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> DfResult<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any();
        Ok(if let Some(Expected { rows, .. }) = node.downcast_ref() {
            Some(Arc::new(ExpectedExec { input: inputs[0].clone(), rows: *rows }))
        } else if let Some(Planned { physical, .. }) = node.downcast_ref() {
            Some(physical.clone())
        } else {
            node.downcast_ref()
                .map(|fence: &Fence| FenceExec::over(inputs[0].clone(), fence.name.clone(), fence.opaque))
        })
    }

    async fn plan_table_scan(
        &self,
        _: &dyn PhysicalPlanner,
        scan: &TableScan,
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> DfResult<Option<Arc<dyn ExecutionPlan>>> {
        let leaf = |source| self.execution.leaf(source, scan, self.purpose, session.config().target_partitions());
        scan.source.downcast_ref::<Source>().map(leaf).transpose().external()
    }
}

/// Keys that rule out none of several large files are not in the table's order, and would rule out no page either.
fn may_skip_pages(all: &[Arc<DataFile>], kept: &[Arc<DataFile>]) -> bool {
    let is_large = |file: &&Arc<DataFile>| file.rows as usize > DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT;
    let [all, kept] = [all, kept].map(|files| files.iter().filter(is_large).count());
    kept == 1 || (1..all).contains(&kept)
}

impl Execution {
    fn leaf(
        &self,
        Source { kind, schema }: &Source,
        scan: &TableScan,
        purpose: ScanPurpose,
        partitions: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.cancel.check()?;
        let fetch = scan.fetch;
        let projection = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let (projected, filters) = (Arc::new(schema.project(&projection).sql()?), &scan.filters);
        let in_memory = |batches: Vec<RecordBatch>| -> Result<Arc<dyn ExecutionPlan>> {
            let batches = batches.iter().map(|batch| relabel(batch, schema)).collect::<Result<_>>()?;
            Ok(MemorySourceConfig::try_new_exec(&[batches], schema.clone(), Some(projection.clone())).sql()?)
        };
        let stored = |table, files: &[_], added| -> Result<_> {
            let mut scan = Scan::whole(&self.snapshot, table, files, schema.clone())?;
            if let SourceKind::TableFiles { then: Some(then), .. } = kind {
                scan.attachment = Some(then.clone());
            }
            let (scan, object) = (
                Scan { added, projection: Some(projection.clone()), filters, ..scan },
                self.snapshot.root.object(table)?,
            );
            if matches!(kind, SourceKind::Table { .. }) {
                scan.note_read(&self.snapshot, table)?;
            }
            let is_plain = matches!(kind, SourceKind::Table { row_ids: false, .. }) && scan.attachment.is_none();
            let (mut rows_elsewhere, mut own) = (0, None);
            if is_plain && !files.is_empty() {
                let skipping = scan.skipping_predicate(schema)?;
                let mut table = Table {
                    name: object.name.clone(),
                    credential: credential_at(&self.snapshot.root, &scan.folder.to_string()).cloned(),
                    folder: scan.folder.clone(),
                    files: files.to_vec(),
                    schema: schema.clone(),
                    cache: self.snapshot.core.data_cache.clone(),
                    keeps_columns: self.snapshot.uses_data_cache,
                };
                skipping.iter().try_for_each(|predicate| table.skip_files(predicate))?;
                own = (purpose != ScanPurpose::Lookup || !may_skip_pages(files, &table.files))
                    .then_some((table, skipping));
            }
            let scan = if let Some((table, skipping)) = own {
                // Above a scan of one partition, an operator would take a worker's share for the whole.
                let (partitions, rows) = if purpose == ScanPurpose::Spread {
                    (partitions, table.rows())
                } else {
                    (partitions.min(table.parts()), 0)
                };
                let mut scan = TableScanExec::new(table, projection.clone(), projected.clone(), partitions);
                (scan.skipping, scan.fetch, rows_elsewhere) = (skipping, fetch, rows);
                Arc::new(scan)
            } else {
                scan.plan()?
            };
            if object.kind() != Kind::State {
                let (scans, elsewhere) = &mut *self.scans.lock();
                scans.push(scan.clone());
                *elsewhere += rows_elsewhere;
            }
            Ok(scan)
        };
        let changed = |table, taken: &[TableFile], with_changes: bool| {
            let constants = |TableFile { kind, version, time, .. }: &TableFile| {
                let kind = ScalarValue::Utf8View(kind.map(|kind| kind.name().into()));
                vec![
                    kind,
                    ScalarValue::Int64(Some(*version)),
                    ScalarValue::TimestampMicrosecond(Some(*time), Some("UTC".into())),
                ]
            };
            let added =
                if with_changes { Added::Constants(taken.iter().map(constants).collect()) } else { Added::Nothing };
            stored(table, &taken.iter().map(|taken| taken.file.clone()).collect::<Vec<_>>(), added)
        };
        let stream_input =
            || self.stream_input.get().ok_or_else(|| Error::internal("a stream was read outside a refresh"));
        let narrowed = |whole: Reading| -> Reading {
            let projection = projection.clone();
            Box::new(whole.map(move |batch| batch?.project(&projection).sql()))
        };
        match kind {
            SourceKind::Table { table, row_ids } => {
                let files = stored(
                    *table,
                    &self.snapshot.files(*table)?,
                    if *row_ids { Added::RowIds } else { Added::Nothing },
                )?;
                match self.snapshot.buffered(*table) {
                    buffered if buffered.is_empty() => Ok(files),
                    buffered => UnionExec::try_new(vec![files, in_memory(buffered)?]).sql(),
                }
            }
            SourceKind::TableFiles { table, files, .. } => stored(*table, files, Added::Nothing),
            SourceKind::TableStream { table, changes } => {
                changed(*table, stream_input()?.tables.get(table).map_or(&[][..], Vec::as_slice), *changes)
            }
            SourceKind::TableChanges { table, versions } => {
                changed(*table, &self.snapshot.changes_in(*table, versions)?, true)
            }
            SourceKind::Kafka { read, stream } => {
                let spans = match stream {
                    true => stream_input()?
                        .spans
                        .iter()
                        .find(|(own, _)| own == read)
                        .map(|(_, spans)| spans.clone())
                        .unwrap_or_default(),
                    false => kafka::whole_spans(read, &self.cancel, &self.snapshot.notices)?,
                };
                let (read, cancel, notices) = (read.clone(), self.cancel.clone(), self.snapshot.notices.clone());
                self.blocking(projected, move || {
                    let projection = projection.clone();
                    let whole = kafka::read(read.clone(), spans.clone(), cancel.clone(), notices.clone())?;
                    Ok(Box::new(whole.map(move |batch| batch?.project(&projection).sql())))
                })
            }
            SourceKind::Events { subject, reader } => {
                in_memory(vec![columns::batch(event_rows(&self.snapshot, *subject, *reader)?, schema.clone())?])
            }
            SourceKind::Rows(batch) => in_memory(vec![batch.clone()]),
            SourceKind::System { table, catalog } => {
                let key = (std::ptr::from_ref(*table).addr(), *catalog, projection.clone());
                let known = self.system_tables.lock().get(&key).cloned();
                let rows = known.map_or_else(|| system::read(table, *catalog, &projection, &self.env), Ok)?;
                let batch = relabel(&rows, &projected)?;
                self.system_tables.lock().insert(key, rows);
                Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], projected, None).sql()?)
            }
            SourceKind::Files { files: read, columns, stream } => {
                let source = FileSource::new(&self.snapshot, read.clone(), &self.env, &self.cancel)?;
                let input = stream.then(stream_input).transpose()?;
                let files: Vec<_> = match input {
                    Some(input) => input.files.iter().filter(|file| source.holds(file)).cloned().collect(),
                    None => source.list_in_order()?,
                };
                let growth = input.map(|input| input.growth.clone());
                let marks = input.and_then(|input| input.marks.get(&read.path).cloned());
                let marks = marks.unwrap_or_else(|| MarkSurvey::new(Default::default(), &files));
                let (columns, deciding) = (columns.clone(), deciding_columns(schema, filters));
                let decoding = Arc::new(Decoding { source, columns, projection, deciding, growth, marks });
                self.blocking(projected, move || Ok(decoding.clone().read_all(files.clone())))
            }
            SourceKind::Copy { .. } => {
                self.is_copy.store(true, Ordering::Relaxed);
                let input = Mutex::new(self.copy_input.lock().take().map(narrowed));
                self.blocking(projected, move || {
                    input.lock().take().ok_or_else(|| Error::internal("the input of COPY was read twice"))
                })
            }
            SourceKind::Function { body, strict, args, result } => {
                let value = |(arg, _): &(_, _)| columns::scalar_value(&optimize::evaluate(arg, &SERIAL)?);
                let values = args.iter().map(value).collect::<Result<Vec<_>>>()?;
                let types: Vec<_> = args.iter().map(|(_, ty)| ty.clone()).collect();
                let (body, is_empty) = (*body, *strict && values.iter().any(Value::is_null));
                let (result, env, schema) = (result.clone(), self.env.clone(), schema.clone());
                self.blocking(projected, move || {
                    let rows = if is_empty {
                        None
                    } else {
                        Some(body(&Args { values: &values, types: &types, result: &result, env: &env })?)
                    };
                    let numbered =
                        rows.into_iter().flatten().zip(1..).map(|(row, number)| Ok(vec![row?, Value::Int(number)]));
                    let projection = projection.clone();
                    Ok(Box::new(batches(numbered, schema.clone()).map(move |batch| batch?.project(&projection).sql())))
                })
            }
        }
    }

    /// A leaf whose batches are made by blocking code. It is opened anew each time that it runs.
    fn blocking(
        &self,
        schema: SchemaRef,
        open: impl Fn() -> Result<Reading> + Send + Sync + 'static,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let partition = Arc::new(Blocking { schema: schema.clone(), open: Arc::new(open) });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None).sql()?))
    }
}

fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options).sql()
}

struct Blocking {
    schema: SchemaRef,
    open: Arc<dyn Fn() -> Result<Reading> + Send + Sync>,
}

impl fmt::Debug for Blocking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Blocking")
    }
}

impl PartitionStream for Blocking {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStream::builder(self.schema.clone(), 2);
        let (sender, open, schema) = (builder.tx(), self.open.clone(), self.schema.clone());
        builder.spawn_blocking(move || {
            for batch in open().external()? {
                if sender.blocking_send(Ok(batch.and_then(|batch| relabel(&batch, &schema)).external()?)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        builder.build()
    }
}
