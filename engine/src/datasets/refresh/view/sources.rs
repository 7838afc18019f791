//! What a view's sources have done since its last refresh.

use std::collections::HashMap;
use std::sync::Arc;

use lakewire_catalog::{Cost, Cursor, DataFile, Effect, Id, SourceVersion};
use lakewire_planner::Refresh;
use lakewire_planner::incremental::TableChange;
use lakewire_values::Result;

use crate::storage::has_change_files;
use crate::transaction::Snapshot;

#[derive(Default)]
pub(super) struct Sources {
    pub versions: Vec<SourceVersion>,
    /// Of those whose rows changed.
    pub changes: HashMap<Id, TableChange>,
    /// Why the changes are not all known, if they are not.
    pub gap: Option<String>,
    /// Without a duration.
    pub size: Cost,
}

fn rows<'f>(files: impl Iterator<Item = &'f Arc<DataFile>>) -> u64 {
    files.map(|file| file.rows as u64).sum()
}

impl Sources {
    pub fn find(snapshot: &Snapshot, refresh: &Refresh, cursor: &Cursor) -> Result<Self> {
        let (root, mut sources) = (&snapshot.root, Self::default());
        let replaced = |source: Id| {
            Some(format!("its source {} was replaced, or rewritten by ALTER TABLE", root.full_name(source)))
        };
        for &view in &refresh.views {
            if cursor.build.as_ref().and_then(|build| build.views.get(&view)) != Some(&root.object(view)?.generation())
            {
                sources.gap = sources.gap.or_else(|| replaced(view));
            }
        }
        for &table in &refresh.tables {
            if sources.versions.iter().any(|known| known.table == table) {
                continue;
            }
            let (relation, version, held) =
                (root.relation(table)?, snapshot.version(table), rows(snapshot.files(table)?.iter()));
            sources.versions.push(SourceVersion {
                table,
                generation: relation.generation,
                version,
                first: version,
                part: None,
            });
            sources.size.source_rows += held;
            let Some(seen) = cursor.source(table).filter(|seen| seen.generation == relation.generation) else {
                sources.gap = sources.gap.or_else(|| replaced(table));
                continue;
            };
            let change = if seen.version < version { change_since(snapshot, seen)? } else { continue };
            // Another writer's vacuum spares nothing that a view has yet to read.
            let at_risk = change
                .removed
                .iter()
                .chain(&change.mixed)
                .chain(change.added.iter().filter(|_| relation.attachment.is_some()));
            if !snapshot.folder(table)?.has_all(at_risk.map(|file| file.path.as_str()))?
                || !change.mixed.is_empty() && !has_change_files(relation)
            {
                sources.gap = sources.gap.or(Some(format!("the history of {} is gone", root.full_name(table))));
            }
            // In a join, a tenth of a small table reaches about a tenth of the result, as a tenth of a large one does.
            let changed = rows(change.files());
            sources.size.changed_per_million += (changed * 1_000_000).div_ceil(held.max(changed).max(1));
            sources.changes.extend((changed > 0).then_some((table, change)));
        }
        Ok(sources)
    }
}

fn change_since(snapshot: &Snapshot, seen: SourceVersion) -> Result<TableChange> {
    let mut change = TableChange::default();
    for version in snapshot.changes(seen.table, seen.version)? {
        match version.summary.effect {
            Effect::None => {}
            _ if !version.change_files.is_empty() => change.mixed.extend(version.change_files),
            _ => {
                change.added.extend(version.added);
                change.removed.extend(version.removed);
            }
        }
    }
    // A source that was overwritten many times counts once. An attached table may take a file back.
    let (added, removed) = (change.added.clone(), change.removed.clone());
    (change.added, change.removed) = (without(&added, &removed), without(&removed, &added));
    Ok(change)
}

fn without(files: &[Arc<DataFile>], others: &[Arc<DataFile>]) -> Vec<Arc<DataFile>> {
    let mut counts = HashMap::<_, usize>::new();
    others.iter().for_each(|file| *counts.entry(file.identity()).or_default() += 1);
    let mut cancels = |file| {
        counts
            .get_mut(&DataFile::identity(file))
            .is_some_and(|left| left.checked_sub(1).map(|less| *left = less).is_some())
    };
    files.iter().filter(|file| !cancels(file)).cloned().collect()
}
