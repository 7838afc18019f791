//! Which files a flow has read.

use std::collections::HashMap;

use lakewire_catalog::Id;
use lakewire_values::Result;

use super::InputFile;
use crate::transaction::Snapshot;

/// A managed volume's files go by their place in the data directory, which may be moved.
pub(crate) fn file_key<'f>(snapshot: &Snapshot, file: &'f InputFile) -> &'f str {
    let within = snapshot.core.layout.root.to_str().and_then(|root| file.path.strip_prefix(root)?.strip_prefix('/'));
    within.unwrap_or(&file.path)
}

/// By key, the size and the time of change that each had then.
pub(crate) fn files_read(snapshot: &Snapshot, flow: Id) -> Result<HashMap<String, (i64, i64)>> {
    let mut read = snapshot.core.reader.files_read(flow)?;
    for own in snapshot.staged.files_read.iter().filter(|own| own.flow == flow) {
        if own.reset {
            read.clear();
        }
        read.extend(own.files.iter().map(|file| (file.path.clone(), (file.bytes, file.modified))));
    }
    Ok(read)
}
