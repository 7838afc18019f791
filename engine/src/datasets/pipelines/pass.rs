//! One walk over the graph.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakewire_values::Error;
use tokio::task::JoinSet;

use super::update::Run;
use crate::datasets::progress::Status;
use crate::runtime::task_failure;
use crate::transaction::follow;

impl Run {
    /// Runs each node that is due once those that it reads are done, and gives the failures. All read what is outside the
    /// pipeline as it is now.
    pub fn pass(self: &Arc<Self>, mut is_due: impl FnMut(usize) -> bool) -> Vec<(usize, Error)> {
        let root = self.datasets.transactions.root();
        let sources = self.outline.relations(&root).into_iter().flatten().flat_map(|dataset| root.sources_of(dataset));
        for table in sources
            .filter(|id| root.get(*id).is_some_and(|source| source.attachment().is_some()))
            .collect::<BTreeSet<_>>()
        {
            // If it fails, so does each refresh that reads it.
            _ = follow(&self.datasets.transactions, table, &self.cancel);
        }
        let (horizon, mut running, mut failures) = (self.datasets.transactions.root(), JoinSet::new(), Vec::new());
        let (mut waiting, mut tasks) = (self.order.clone(), Vec::new());
        // Whether each has come through, once that is known.
        let mut outcomes: Vec<Option<bool>> = vec![None; waiting.len()];
        loop {
            while let Some(place) =
                waiting.iter().position(|node| self.inputs[*node].iter().all(|input| outcomes[*input].is_some()))
            {
                let node = waiting.remove(place);
                let is_blocked = self.inputs[node].iter().any(|input| outcomes[*input] == Some(false));
                let status = self.progress(node, |progress| progress.status);
                if status != Status::Excluded && (is_blocked || self.cancel.token.is_cancelled()) {
                    outcomes[node] = Some(false);
                    if status == Status::Queued {
                        let status = if self.cancel.token.is_cancelled() { Status::Stopped } else { Status::Skipped };
                        self.progress(node, |progress| progress.status = status);
                        self.tell(node, status, None);
                    }
                } else if is_due(node) {
                    let (run, horizon) = (self.clone(), horizon.clone());
                    tasks.push((
                        running
                            .spawn_blocking_on(move || run.run_node(node, &horizon), &self.datasets.runtime.threads)
                            .id(),
                        node,
                    ));
                } else {
                    outcomes[node] = Some(status != Status::Failed);
                }
            }
            let Some(ended) = self.datasets.runtime.threads.block_on(running.join_next_with_id()) else {
                return failures;
            };
            let (task, outcome) = ended.unwrap_or_else(|failure| (failure.id(), Err(task_failure(failure))));
            if let Some(&(_, node)) = tasks.iter().find(|(id, _)| *id == task) {
                outcomes[node] = Some(outcome.is_ok());
                failures.extend(outcome.err().map(|error| (node, error)));
            }
        }
    }
}
