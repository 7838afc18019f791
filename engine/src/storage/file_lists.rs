//! A cache of the lists of tables' files.

use std::collections::HashMap;
use std::sync::Arc;

use lakewire_catalog::{Id, Object, Reader};
use lakewire_values::Result;
use parking_lot::Mutex;

use super::Files;

/// The files of the version of each table that was last asked for.
#[derive(Default)]
pub(crate) struct FileLists(Mutex<HashMap<Id, FileList>>);

struct FileList {
    /// A version of an attached table that has been overwritten is recorded again, under a new generation.
    generation: u32,
    version: i64,
    files: Arc<Files>,
}

impl FileLists {
    pub fn get(&self, reader: &Reader, table: &Object, version: i64) -> Result<Arc<Files>> {
        let generation = table.generation();
        if let Some(known) = self.0.lock().get(&table.id)
            && known.generation == generation
            && known.version == version
        {
            return Ok(known.files.clone());
        }
        let files = Arc::new(reader.files_at(table.id, version)?);
        self.0.lock().insert(table.id, FileList { generation, version, files: files.clone() });
        Ok(files)
    }

    pub fn forget(&self, table: Id) {
        self.0.lock().remove(&table);
    }
}
