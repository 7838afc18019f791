//! Where things are in the data directory.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use lakewire_catalog::{Object, Relation, Volume};
use lakewire_values::{Error, Result, error};
use parking_lot::RwLock;
use uuid::Uuid;

/// Holds managed tables outside the data directory. No path that a statement gives may go through it.
pub(crate) const MANAGED_FOLDER: &str = "__lakewire";

pub(crate) struct Layout {
    pub root: PathBuf,
    /// The folders of the tables that a pipeline stores elsewhere.
    placed: RwLock<HashMap<Uuid, PathBuf>>,
}

impl Layout {
    /// Only to read, since another process may own it.
    pub fn at(root: PathBuf) -> Self {
        Self { root, placed: RwLock::default() }
    }

    /// The directory is this process's alone for as long as the file is open.
    pub fn open(directory: &Path) -> Result<(Self, File)> {
        let failure = |cause| Error::io(format_args!("use the data directory \"{}\"", directory.display()), &cause);
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failure)?;
        let root = directory.canonicalize().map_err(failure)?;
        // It holds password verifiers and credentials, and every table without its policies.
        if root.metadata().map_err(failure)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(&root, Permissions::from_mode(0o700)).map_err(|cause| {
                Error::io(format_args!("make the data directory \"{}\" private", root.display()), &cause)
            })?;
        }
        let ownership = File::create(root.join("lock")).map_err(failure)?;
        ownership.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => {
                error!(ObjectInUse, "the data directory \"{}\" is in use by another Lakewire", root.display())
            }
            TryLockError::Error(cause) => failure(cause),
        })?;
        let layout = Self::at(root);
        // SQLite gives its other files the mode of this one.
        File::options().append(true).create(true).mode(0o600).open(layout.catalog()).map_err(failure)?;
        Ok((layout, ownership))
    }

    pub fn catalog(&self) -> PathBuf {
        self.root.join("catalog.sqlite")
    }

    pub fn table(&self, storage: Uuid) -> PathBuf {
        let placed = self.placed.read().get(&storage).cloned();
        placed.unwrap_or_else(|| self.root.join("tables").join(storage.to_string()))
    }

    /// To be called before a table with a storage root of its own is read or written.
    pub fn place(&self, object: &Object) {
        if let Some(Relation { storage: Some(storage), storage_root: Some(root), .. }) = object.relation() {
            self.placed.write().insert(*storage, Path::new(root).join(MANAGED_FOLDER).join(storage.to_string()));
        }
    }

    pub fn log_file(&self, storage: Uuid, version: i64) -> PathBuf {
        self.table(storage).join("_delta_log").join(format!("{version:020}.json"))
    }

    pub fn volume(&self, volume: &Volume) -> PathBuf {
        match volume {
            Volume::Managed(folder) => self.root.join("volumes").join(folder.to_string()),
            Volume::External(location) => location.into(),
        }
    }
}

/// Creates a folder and its parents so that they survive a power cut.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    sync(parent)
}

pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
