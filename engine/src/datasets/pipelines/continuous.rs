//! An update that goes on. Commits wake it for tables, and it looks at files and topics in between.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lakewire_catalog::{Id, Kind, Object, Root};
use lakewire_values::Result;

use super::node::back_off;
use super::update::Run;
use crate::datasets::progress::Status;

/// Between looks at files and topics, unless looking is dear.
const SHORTEST_REST: Duration = Duration::from_millis(400);
/// The rest is at least this many times as long as a look that found nothing.
const REST_PER_LOOK: u32 = 200;
/// Every dataset is refreshed this often, for the sake of those that read the clock, or all of some files.
const LONGEST_REST: Duration = Duration::from_secs(60);

struct Watch {
    /// When it runs, whatever has been committed.
    next: Instant,
    failures: u32,
}

fn reads_outside(root: &Root, dataset: Id) -> bool {
    let views =
        root.sources_of(dataset).into_iter().filter_map(|id| root.get(id)).filter(|source| source.kind() == Kind::View);
    let parts = root.get(dataset).into_iter().chain(root.flows(dataset)).chain(views);
    parts.filter_map(Object::definition).any(|definition| !definition.outside.is_empty())
        || root
            .sources_of(dataset)
            .into_iter()
            .any(|id| root.get(id).is_some_and(|source| source.attachment().is_some()))
}

impl Run {
    /// Ends when the pipeline is changed or dropped, and when another update waits for its turn.
    pub fn keep_going(self: &Arc<Self>) -> Result<()> {
        let (mut commits, mut claims) =
            (self.datasets.transactions.committer.subscribe(), self.activity.claims.subscribe());
        let interval = self.outline.object.pipeline().map_or(Ok(None), |pipeline| pipeline.trigger_interval())?;
        let mut watches: Vec<_> = self.order.iter().map(|_| Watch { next: Instant::now(), failures: 0 }).collect();
        let (mut relations, mut definitions, mut cheapest) = (Vec::new(), None, Duration::MAX);
        loop {
            commits.mark_unchanged();
            let (changes, root) =
                (Some(self.datasets.transactions.committer.definitions_changed()), self.datasets.transactions.root());
            if root.get(self.tag.pipeline) != Some(&self.outline.object) || *claims.borrow_and_update() > 1 {
                return Ok(());
            }
            let is_redefined = std::mem::replace(&mut definitions, changes) != changes;
            if is_redefined {
                relations = self.outline.relations(&root);
            }
            let (started, mut ran) = (Instant::now(), Vec::new());
            self.pass(|node| {
                let has_news = || {
                    is_redefined
                        || relations[node]
                            .is_none_or(|id| !self.datasets.transactions.root().unread_changes(id).is_empty())
                };
                let is_due = watches[node].next <= started || watches[node].failures == 0 && has_news();
                ran.extend(is_due.then_some(node));
                is_due
            });
            self.cancel.check()?;
            if is_redefined {
                self.link_foreign_keys()?;
            }
            let is_idle = !commits.has_changed().unwrap_or(false);
            // One slow look is noise, so the estimate falls at once and rises slowly.
            if is_idle && !ran.is_empty() {
                cheapest = started.elapsed().min(cheapest.saturating_add(cheapest / 8));
            }
            let rest = if cheapest == Duration::MAX {
                SHORTEST_REST
            } else {
                (cheapest * REST_PER_LOOK).clamp(SHORTEST_REST, LONGEST_REST)
            };
            let (root, now) = (self.datasets.transactions.root(), Instant::now());
            for node in ran {
                let has_failed = self.progress(node, |progress| progress.status == Status::Failed);
                let watch = &mut watches[node];
                let outside = relations[node].filter(|id| reads_outside(&root, *id)).map(|id| root.kind_of(id));
                let wait = match outside {
                    _ if has_failed => back_off(watch.failures),
                    Some(kind) if kind.takes_flows() => interval.unwrap_or(rest),
                    Some(Kind::MaterializedView) => interval.unwrap_or(LONGEST_REST),
                    _ => LONGEST_REST,
                };
                *watch = Watch { next: now + wait, failures: if has_failed { watch.failures + 1 } else { 0 } };
            }
            // One that is overdue was held up by a failure before it, and runs when that has passed.
            let next = watches
                .iter()
                .map(|watch| watch.next)
                .filter(|next| *next > started)
                .min()
                .unwrap_or(now + SHORTEST_REST);
            self.cancel.wait(async {
                tokio::select! {
                    _ = commits.changed() => {}
                    _ = claims.changed() => {}
                    () = tokio::time::sleep_until(next.into()) => {}
                }
            })?;
        }
    }
}
