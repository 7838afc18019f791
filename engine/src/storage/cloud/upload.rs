//! Sending a file to a bucket, where it appears whole or not at all.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakewire_values::{Error, Result};
use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload};
use tokio::task::JoinSet;

use super::store_failure;
use crate::runtime::{Cancel, task_failure};

const PART_BYTES: u64 = 8 << 20;
/// S3's limit.
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 8;
/// If the first part takes longer, the link is the limit, and parts sent at once would only slow each other.
const SLOW_PART: Duration = Duration::from_secs(3);
/// How long a statement that has failed waits for its parts to be removed. That then goes on without it.
const ABORT_WAIT: Duration = Duration::from_secs(1);

/// The file is read from its start, where it must stand. Errors name the place as `shown`.
pub(crate) fn upload(file: File, store: Arc<dyn ObjectStore>, key: Key, shown: &str, cancel: &Cancel) -> Result<()> {
    let upload = Upload { file, store, key, shown, cancel };
    let bytes = upload.file.metadata().map_err(|cause| upload.unreadable(&cause))?.len();
    if bytes <= PART_BYTES {
        upload.request(upload.store.put(&upload.key, upload.read(bytes)?))?;
        return Ok(());
    }
    let mut parts = upload.request(upload.store.put_multipart(&upload.key))?;
    let outcome = upload.send_in_parts(parts.as_mut(), bytes);
    if outcome.is_err() {
        abort(parts, shown.to_owned())?;
    }
    outcome
}

/// A store keeps, and charges for, the parts of an upload until it is completed or aborted.
fn abort(mut parts: Box<dyn MultipartUpload>, shown: String) -> Result<()> {
    let removal = async move {
        if let Err(cause) = parts.abort().await {
            tracing::warn!("{}", store_failure(format!("abort an upload to \"{shown}\""), &cause));
        }
    };
    Cancel::never().wait(async { _ = tokio::time::timeout(ABORT_WAIT, tokio::spawn(removal)).await })
}

struct Upload<'a> {
    file: File,
    store: Arc<dyn ObjectStore>,
    key: Key,
    shown: &'a str,
    cancel: &'a Cancel,
}

impl Upload<'_> {
    fn send_in_parts(&self, parts: &mut dyn MultipartUpload, bytes: u64) -> Result<()> {
        let part_bytes = PART_BYTES.max(bytes.div_ceil(MOST_PARTS));
        let started = Instant::now();
        self.request(parts.put_part(self.read(part_bytes)?))?;
        let at_once = if started.elapsed() > SLOW_PART { 1 } else { PARTS_AT_ONCE };

        let mut sending = JoinSet::new();
        for _ in 1..bytes.div_ceil(part_bytes) {
            self.wait_until_fewer(&mut sending, at_once)?;
            sending.spawn(parts.put_part(self.read(part_bytes)?));
        }
        self.wait_until_fewer(&mut sending, 1)?;

        let Err(cause) = self.cancel.wait(parts.complete())? else { return Ok(()) };
        // A request that is repeated, after its answer was lost, no longer finds the upload that it completed.
        if matches!(cause, object_store::Error::NotFound { .. })
            && self.cancel.wait(self.store.head(&self.key))?.is_ok_and(|object| object.size == bytes)
        {
            return Ok(());
        }
        Err(self.failure(&cause))
    }

    fn wait_until_fewer(&self, sending: &mut JoinSet<object_store::Result<()>>, limit: usize) -> Result<()> {
        while sending.len() >= limit
            && let Some(ended) = self.cancel.wait(sending.join_next())?
        {
            ended.map_err(task_failure)?.map_err(|cause| self.failure(&cause))?;
        }
        Ok(())
    }

    /// The file's next bytes, or as many as are left.
    fn read(&self, bytes: u64) -> Result<PutPayload> {
        let mut contents = Vec::with_capacity(bytes as usize);
        (&self.file).take(bytes).read_to_end(&mut contents).map_err(|cause| self.unreadable(&cause))?;
        Ok(contents.into())
    }

    fn request<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.cancel.wait(work)?.map_err(|cause| self.failure(&cause))
    }

    fn failure(&self, cause: &object_store::Error) -> Error {
        store_failure(format_args!("write to \"{}\"", self.shown), cause)
    }

    fn unreadable(&self, cause: &std::io::Error) -> Error {
        Error::io(format_args!("read the scratch file for \"{}\"", self.shown), cause)
    }
}
