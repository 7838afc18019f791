//! Removing temporary objects, when their session ends or after a crash.

use std::sync::Arc;

use lakewire_catalog::{Body, Change, Id};
use lakewire_values::Result;

use crate::core::Core;
use crate::transaction::Transaction;

pub(crate) fn drop_temporary_schemas(core: &Arc<Core>, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let root = core.committer.root();
    let schemas = root
        .children(Id::SERVER)
        .filter(|object| object.body == Body::Schema { temporary: true } && is_chosen(&object.name));
    let objects: Vec<_> = schemas.flat_map(|schema| root.children(schema.id).chain([schema])).collect();
    let mut transaction = Transaction::begin(core.clone());
    transaction.change(objects.iter().map(|object| Change::Remove(object.id)));
    transaction.commit()?;
    // No other session could read them, so their files can go at once.
    for storage in objects.iter().filter_map(|object| object.relation()?.storage) {
        _ = std::fs::remove_dir_all(core.layout.table(storage));
    }
    Ok(())
}
