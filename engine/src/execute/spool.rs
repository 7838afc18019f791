//! A result whose client is slow to read it. While memory is short, its query runs on into files, and so lets go of its own.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use lakewire_planner::columns::pieces;
use lakewire_values::Result;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::memory::{Pile, Scope, Spills, out_of_memory};
use crate::rows::Batches;

/// A client is slow once it has kept its query waiting for this long in all.
const PATIENCE: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// The client can go on reading only between two files.
const FILE_BYTES: usize = 64 << 20;
/// A result may have no end, so no more than this waits on disk.
const MOST_FILES: usize = 64;
/// Several pieces wait, encoded, for each client.
const PIECE_BYTES: usize = 256 << 10;

struct Spool {
    /// What is on disk comes first, and the query itself last.
    parts: VecDeque<Batches>,
    is_query_over: bool,
    /// The last batch, which is freed within the query's scope once the client is done with it, and when it left.
    handed: Option<(RecordBatch, Instant)>,
    waited: Duration,
    scope: Scope,
    spills: Spills,
    /// Until it is watched, where that would be done.
    unwatched: Option<Handle>,
}

pub(super) fn spooled(query: Batches, scope: Scope, spills: Spills, runtime: Handle) -> Batches {
    let (parts, unwatched) = (VecDeque::from([query]), Some(runtime));
    let spool = Spool { parts, is_query_over: false, handed: None, waited: Duration::ZERO, scope, spills, unwatched };
    let next = |shared: Arc<Mutex<Spool>>| async move {
        let mut spool = shared.lock().await;
        let batch = spool.next().await?;
        if !spool.scope.is_small()
            && let Some(runtime) = spool.unwatched.take()
        {
            runtime.spawn(watch(Arc::downgrade(&shared)));
        }
        drop(spool);
        Result::<_>::Ok(batch.map(|batch| (batch, shared)))
    };
    let cut = |batch| stream::iter(pieces(batch, usize::MAX / 2, PIECE_BYTES).map(|(piece, _)| Ok(piece)));
    stream::try_unfold(Arc::new(Mutex::new(spool)), next).map_ok(cut).try_flatten().boxed()
}

async fn watch(spool: Weak<Mutex<Spool>>) {
    while let Some(shared) = spool.upgrade() {
        let mut spool = shared.lock().await;
        if spool.is_query_over {
            return;
        }
        let is_slow =
            spool.waited + spool.handed.as_ref().map_or(Duration::ZERO, |(_, since)| since.elapsed()) > PATIENCE;
        if is_slow && !spool.scope.is_small() && spool.scope.is_memory_short() {
            spool.run_ahead().await;
            continue;
        }
        drop(spool);
        drop(shared);
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}

impl Spool {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some((batch, since)) = self.handed.take() {
            self.waited += since.elapsed();
            self.scope.run(|| drop(batch));
        }
        while let Some(part) = self.parts.front_mut() {
            if let Some(batch) = part.try_next().await? {
                self.handed = Some((batch.clone(), Instant::now()));
                return Ok(Some(batch));
            }
            self.parts.pop_front();
        }
        Ok(None)
    }

    /// Fills one file. A failure takes its place in the result, and ends the query.
    async fn run_ahead(&mut self) {
        let (Some(mut query), mut pile) = (self.parts.pop_back(), Pile::new(&self.spills)) else { return };
        let files = self.parts.len();
        let filled = async {
            if files >= MOST_FILES {
                return Err(out_of_memory("Its client read too slowly while other statements needed its memory."));
            }
            while let Some(batch) = query.try_next().await? {
                pile.add(&batch)?;
                self.scope.run(|| drop(batch));
                if pile.bytes > FILE_BYTES {
                    return Ok((pile.into_batches()?, false));
                }
            }
            Ok((pile.into_batches()?, true))
        };
        let (part, is_query_over) = filled.await.unwrap_or_else(|error| (stream::iter([Err(error)]).boxed(), true));
        self.parts.push_back(part);
        self.parts.extend((!is_query_over).then_some(query));
        self.is_query_over = is_query_over;
    }
}
