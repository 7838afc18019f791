//! Publishing committed versions to each table's `_delta_log`, in order.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use deltalake_core::protocol::checkpoints::create_checkpoint_from_table_url_and_cleanup;
use lakewire_catalog::LogEntry;
use lakewire_values::{Error, Result, bail};
use parking_lot::Mutex;
use url::Url;
use uuid::Uuid;

use super::layout::{create_folder, sync};
use crate::core::Core;

/// Unpublished versions of one table, past which it takes no more writes.
const MAX_BACKLOG: usize = 1000;

/// Delta's own default.
pub(crate) const CHECKPOINT_INTERVAL: i64 = 100;

#[derive(Default)]
struct Backlog {
    entries: VecDeque<Arc<LogEntry>>,
    /// Held by whoever is publishing them.
    turn: Arc<Mutex<()>>,
}

pub(crate) struct Outbox {
    backlogs: Mutex<HashMap<Uuid, Backlog>>,
    /// Still in the store's outbox. They are struck from it by the next commit, which saves a sync of their own.
    published: Mutex<Vec<(Uuid, i64)>>,
}

impl Outbox {
    pub fn new(entries: Vec<LogEntry>) -> Self {
        let outbox = Self { backlogs: Mutex::default(), published: Mutex::default() };
        entries.into_iter().for_each(|entry| outbox.push(entry));
        outbox
    }

    pub fn push(&self, entry: LogEntry) {
        self.backlogs.lock().entry(entry.storage).or_default().entries.push_back(Arc::new(entry));
    }

    pub fn has_backlog(&self, storage: Uuid) -> bool {
        self.backlogs.lock().contains_key(&storage)
    }

    pub fn take_published(&self) -> Vec<(Uuid, i64)> {
        std::mem::take(&mut self.published.lock())
    }

    /// Whether a version could be published, as far as can be known before it is committed.
    pub fn admit(&self, core: &Core, table: &str, storage: Uuid, version: i64) -> Result<()> {
        if self.backlogs.lock().get(&storage).is_some_and(|backlog| backlog.entries.len() >= MAX_BACKLOG) {
            bail!(IoError, "{table} takes no more writes until its Delta log can be written again");
        }
        if core.layout.log_file(storage, version).exists() {
            bail!(
                DataCorrupted,
                "another writer has added version {version} to the Delta log of the managed table {table}"
            );
        }
        Ok(())
    }

    /// Returns once all that was committed for the table before the call is in its log.
    pub fn publish(&self, core: &Core, storage: Uuid) -> Result<()> {
        let Some(turn) = self.backlogs.lock().get(&storage).map(|backlog| backlog.turn.clone()) else { return Ok(()) };
        let _turn = turn.lock();
        let own = |backlog: &Backlog| Arc::ptr_eq(&backlog.turn, &turn);
        let due: Vec<_> = self
            .backlogs
            .lock()
            .get(&storage)
            .filter(|backlog| own(backlog))
            .map(|backlog| backlog.entries.iter().cloned().collect())
            .unwrap_or_default();
        for entry in due {
            let path = core.layout.log_file(storage, entry.version);
            put_if_absent(&path, &entry.actions)
                .map_err(|cause| Error::io(format_args!("write \"{}\"", path.display()), &cause))?;
            self.published.lock().push((storage, entry.version));
            let mut backlogs = self.backlogs.lock();
            if backlogs
                .get_mut(&storage)
                .is_some_and(|backlog| backlog.entries.pop_front().is_some() && backlog.entries.is_empty())
            {
                backlogs.remove(&storage);
            }
            if entry.version > 0 && entry.version % CHECKPOINT_INTERVAL == 0 {
                core.background.spawn_on(checkpoint(core.layout.table(storage), entry.version), &core.runtime);
            }
        }
        Ok(())
    }

    pub fn publish_all(&self, core: &Core) {
        let tables: Vec<Uuid> = self.backlogs.lock().keys().copied().collect();
        for error in tables.into_iter().filter_map(|storage| self.publish(core, storage).err()) {
            tracing::warn!("{error}");
        }
    }
}

/// An empty log file would read as a valid commit, so the name appears only once the contents are on disk.
pub(crate) fn put_if_absent(path: &Path, contents: &str) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    create_folder(folder)?;
    let draft = folder.join(format!(".{}.tmp", Uuid::new_v4()));
    let linked = File::create_new(&draft).and_then(|mut file| {
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        fs::hard_link(&draft, path)
    });
    _ = fs::remove_file(&draft);
    match linked {
        // It was published before a crash, and not yet struck from the outbox.
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists && fs::read(path)? == contents.as_bytes() => {
            sync(folder)
        }
        other => other.and_then(|()| sync(folder)),
    }
}

/// Only other readers need one, so a failure costs them time and nothing else.
async fn checkpoint(table: PathBuf, version: i64) {
    let written = async {
        let url = Url::from_directory_path(&table).map_err(|()| io::Error::from(ErrorKind::InvalidInput))?;
        create_checkpoint_from_table_url_and_cleanup(url, version as _, Some(false), None)
            .await
            .map_err(io::Error::other)?;
        let log = table.join("_delta_log");
        let paths = [log.join(format!("{version:020}.checkpoint.parquet")), log.join("_last_checkpoint"), log];
        tokio::task::spawn_blocking(move || paths.iter().try_for_each(|path| sync(path))).await?
    };
    if let Err(cause) = written.await {
        tracing::warn!("could not write a checkpoint of \"{}\": {cause}", table.display());
    }
}
