//! The thread that trims the cache, and gives freed memory back to the system.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lakewire_values::{Error, Result};

use super::{BASE_BYTES, Memory};

/// A statement can touch some 20 MB of new pages in this time.
const WHILE_BUSY: Duration = Duration::from_millis(10);
const WHILE_QUIET: Duration = Duration::from_millis(100);
/// The server is quiet once the bytes in use have stayed about the same for this long.
const QUIET_AFTER: Duration = Duration::from_secs(1);
const STIR_BYTES: usize = 1 << 20;

pub(super) fn start(memory: &Arc<Memory>) -> Result<()> {
    let memory = Arc::downgrade(memory);
    let started = std::thread::Builder::new().name("janitor".into()).spawn(move || tend(&memory));
    started.map(drop).map_err(|cause| Error::io("start a thread", &cause))
}

fn tend(memory: &Weak<Memory>) {
    let (mut level, mut stirred) = (0, None);
    while let Some(memory) = memory.upgrade() {
        memory.trim_cache();
        let in_use = lakewire_heap::in_use();
        if in_use.abs_diff(level) > STIR_BYTES {
            (level, stirred) = (in_use, Some(Instant::now()));
        }
        let has_gone_quiet = stirred.take_if(|since| since.elapsed() > QUIET_AFTER).is_some();
        // Until then, freed pages are better used again.
        let is_past_limit = || resident_bytes().is_none_or(|resident| resident > memory.limit + BASE_BYTES);
        if has_gone_quiet || stirred.is_some() && is_past_limit() {
            lakewire_heap::give_back();
        }
        drop(memory);
        std::thread::sleep(if stirred.is_some() { WHILE_BUSY } else { WHILE_QUIET });
    }
}

/// Without the code. Only Linux tells.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}
