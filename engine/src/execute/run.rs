//! A plan that is running. If its rows prove too wide before any has left it, it starts over with shorter batches.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{Stream, StreamExt};
use lakewire_catalog::Root;
use lakewire_planner::{IntoSql, Meters};
use lakewire_values::{Error, Result};
use tokio::runtime::Handle;

use super::operators::prepare;
use super::scan::table::TableScanExec;
use super::{Execution, SERIAL};
use crate::runtime::memory::{Batching, Memory, Scope, Scoped};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) struct Running {
    setting: Setting,
    attempt: Attempt,
    reader: Reader,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    /// It keeps the rows that it has been given.
    Final,
    /// It can throw them away, and has so far been given none, some, or an error that tells it to.
    Fresh,
    Fed,
    ToldToDiscard,
}

/// What all attempts share.
struct Setting {
    planned: Plan,
    memory: Arc<Memory>,
    scope: Scope,
    /// Operators spawn their tasks on whichever runtime is current as they are opened and polled.
    runtime: Handle,
    /// A stream's, with the late rows that they had counted before this plan.
    meters: Option<(Arc<Meters>, u64)>,
    /// No file is removed while a root that has it is held.
    _root: Arc<Root>,
}

struct Attempt {
    prepared: Plan,
    batching: Arc<Batching>,
    batches: Scoped<SendableRecordBatchStream>,
}

impl Setting {
    fn attempt(&self, plan: Plan, batching: Batching) -> Result<Attempt> {
        let (rows, batching) = (batching.operator_rows, Arc::new(batching));
        let config = SERIAL.config().clone().with_batch_size(rows);
        let context = TaskContext::from(&*SERIAL).with_runtime(self.memory.runtime.clone()).with_session_config(config);
        let (prepared, scope) = (prepare(plan, rows).sql()?, self.scope.with_batching(batching.clone()));
        let _current = self.runtime.enter();
        let batches = scope.run(|| execute_stream(prepared.clone(), context.into())).sql()?;
        Ok(Attempt { prepared, batching, batches: Scoped::new(scope, batches) })
    }

    /// The scans of tables have no state but their counts of rows, which the execution reads.
    fn fresh_plan(&self) -> Result<Plan> {
        let reset =
            |node: Plan| Ok(Transformed::yes(if node.is::<TableScanExec>() { node } else { node.reset_state()? }));
        Ok(self.planned.clone().transform_up(reset).sql()?.data)
    }
}

impl Running {
    pub(super) fn start(execution: &Execution, planned: Plan, runtime: Handle) -> Result<Self> {
        let (memory, input) = (execution.executor.runtime.memory.clone(), execution.stream_input.get());
        let meters = input.and_then(|input| input.meters.clone()).map(|meters| (meters.clone(), meters.late_rows()));
        let batching = Batching::new(memory.limit);
        if execution.reads_client() {
            batching.go_on();
        }
        let (scope, _root) = (execution.scope.clone(), execution.snapshot.root.clone());
        let setting = Setting { planned, memory, scope, runtime, meters, _root };
        Ok(Self { attempt: setting.attempt(setting.planned.clone(), batching)?, setting, reader: Reader::Final })
    }

    /// For a reader that can throw away what it has read. The plan may then start over at any time, which it tells by an error.
    pub fn for_discarding_reader(self) -> Self {
        Self { reader: Reader::Fresh, ..self }
    }

    /// Whether its last error was only that. Its rows then begin again.
    pub fn has_started_over(&mut self) -> bool {
        std::mem::replace(&mut self.reader, Reader::Fresh) == Reader::ToldToDiscard
    }

    /// As it runs, with its metrics.
    pub fn plan(&self) -> &Plan {
        &self.attempt.prepared
    }
}

impl Stream for Running {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { setting, attempt, reader } = &mut *self;
        let _current = setting.runtime.enter();
        loop {
            let next = ready!(attempt.batches.poll_next_unpin(context)).transpose().sql();
            let stays_open = *reader != Reader::Final && matches!(next, Ok(Some(_)));
            if stays_open || attempt.batching.go_on() {
                *reader = if stays_open { Reader::Fed } else { *reader };
                // An operator may have taken the order to stop for something else.
                return Poll::Ready(setting.scope.check().and(next).transpose());
            }
            attempt.batches.end();
            setting.meters.iter().for_each(|(meters, late)| meters.set_late_rows(*late));
            *attempt = setting.attempt(setting.fresh_plan()?, attempt.batching.shorter())?;
            if *reader == Reader::Fed {
                *reader = Reader::ToldToDiscard;
                return Poll::Ready(Some(Err(Error::internal("a plan started over"))));
            }
        }
    }
}
