//! Which files a flow has read.

use std::collections::HashMap;

use lakewire_catalog::{Id, SourceFile};
use lakewire_values::Result;

use super::Snapshot;

/// A managed volume's files go by their place in the data directory, which may be moved.
pub(crate) fn file_key<'p>(snapshot: &Snapshot, path: &'p str) -> &'p str {
    let within = snapshot.storage.layout.root.to_str().and_then(|root| path.strip_prefix(root)?.strip_prefix('/'));
    within.unwrap_or(path)
}

/// By key.
pub(crate) fn files_read(snapshot: &Snapshot, flow: Id) -> Result<HashMap<String, SourceFile>> {
    let mut read = snapshot.storage.reader.files_read(flow)?;
    for own in snapshot.staged.files_read.iter().filter(|own| own.flow == flow) {
        if own.reset {
            read.clear();
        }
        for path in own.forgotten.iter() {
            read.remove(path);
        }
        read.extend(own.files.iter().cloned());
    }
    Ok(read)
}
