//! Working on several files at once, while their results keep the files' order.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};

use lakewire_values::{Error, Result};

use super::InputFile;
use crate::runtime::memory::{Scope, buffer_bytes};
use crate::runtime::{BATCH_BYTES, cores};

/// How many results of a file may wait for their turn.
const AHEAD: usize = 16;

/// A failure ends its file's results.
pub(super) fn in_order<T, I>(
    files: Vec<InputFile>,
    work: impl Fn(InputFile) -> I + Clone + Send + 'static,
) -> impl Iterator<Item = Result<T>> + Send
where
    T: Send + 'static,
    I: Iterator<Item = Result<T>>,
{
    let width = cores().clamp(2, 8);
    let ahead = (buffer_bytes(usize::MAX) / width / BATCH_BYTES).clamp(1, AHEAD);
    let (mut files, mut running) = (files.into_iter(), VecDeque::<Receiver<Option<Result<T>>>>::new());
    std::iter::from_fn(move || {
        loop {
            for file in files.by_ref().take(width - running.len()) {
                let ((sender, receiver), work) = (sync_channel(ahead), work.clone());
                running.push_back(receiver);
                tokio::task::spawn_blocking(Scope::handed_on(move || {
                    for result in work(file) {
                        let has_failed = result.is_err();
                        if sender.send(Some(result)).is_err() || has_failed {
                            break;
                        }
                    }
                    _ = sender.send(None);
                }));
            }
            match running.front()?.recv() {
                Ok(Some(result)) => return Some(result),
                Ok(None) => running.pop_front(),
                Err(_) => {
                    return running
                        .pop_front()
                        .map(|_| Err(Error::internal("the reader of a file stopped before its end")));
                }
            };
        }
    })
}
