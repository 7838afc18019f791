//! Keeping a table's masks and row filter on the right data when another engine changes its columns.
//!
//! That engine cannot be refused, so wherever its change leaves a doubt, the data stays hidden until the owner decides.

use std::collections::BTreeMap;

use lakewire_catalog::{Policies, Policy, PolicyArgument};
use lakewire_values::text::same_name;

use super::schema::Node;

/// Added to the name of a policy's column that is gone. A later column of that name has other values, on which the
/// policy might pass what it had hidden, so it must go on failing until it is set again.
const DROPPED: &str = " (dropped)";

/// How the columns of one version became those of the next.
pub(super) struct ColumnChanges<'a> {
    pub before: &'a [Node],
    /// Each column, with the one that it was.
    pub after: Vec<(&'a Node, Option<&'a Node>)>,
}

impl ColumnChanges<'_> {
    /// `dropped_masks` is the attachment's, and is brought up to date.
    pub fn carry_over(&self, old: &Policies, dropped_masks: &mut BTreeMap<String, Policy>) -> Policies {
        let mut new = old.clone();
        new.row_filter = old.row_filter.as_ref().map(|filter| self.with_new_names(filter));
        new.masks.clear();
        for mask in dropped_masks.values_mut() {
            *mask = self.with_new_names(mask);
        }

        let mut without_column = Vec::new();
        for (name, mask) in &old.masks {
            let mask = self.with_new_names(mask);
            match self.successor(name) {
                Some(column) => _ = new.masks.insert(column.field.name.clone(), mask),
                None => without_column.push((name, mask)),
            }
        }
        // A column that comes back, as by RESTORE, may have the name that it had before a rename.
        for column in self.added() {
            if let Some(mask) = dropped_masks.remove(&column.stored_name) {
                new.masks.insert(column.field.name.clone(), mask);
            }
        }
        // A mask waits for any column of its name.
        for (name, mask) in &without_column {
            let namesake = self.after.iter().find(|(column, _)| same_name(&column.field.name, name));
            let name = namesake.map_or(name.as_str(), |(column, _)| column.field.name.as_str());
            new.masks.entry(name.to_owned()).or_insert_with(|| mask.clone());
        }
        // Without column mapping, a rename is an overwrite in which one column goes and another comes.
        for (name, mask) in &without_column {
            let Some(dropped) = self.before.iter().find(|column| same_name(&column.field.name, name)) else { continue };
            dropped_masks.insert(dropped.stored_name.clone(), mask.clone());
            let has_its_type = |column: &Node| column.field.ty == dropped.field.ty;
            let is_type_kept = self.added().any(has_its_type);
            for column in self.added() {
                if has_its_type(column) || !is_type_kept {
                    new.masks.entry(column.field.name.clone()).or_insert_with(|| mask.clone());
                }
            }
        }
        new
    }

    fn added(&self) -> impl Iterator<Item = &Node> {
        self.after.iter().filter(|(_, was)| was.is_none()).map(|(column, _)| *column)
    }

    /// What has become of the column that had this name.
    fn successor(&self, name: &str) -> Option<&Node> {
        let found = self.after.iter().find(|(_, was)| was.is_some_and(|was| same_name(&was.field.name, name)));
        found.map(|(column, _)| *column)
    }

    fn with_new_names(&self, policy: &Policy) -> Policy {
        let mut policy = policy.clone();
        for argument in &mut policy.arguments {
            let PolicyArgument::Column(name) = argument else { continue };
            match self.successor(name) {
                Some(column) => name.clone_from(&column.field.name),
                None if name.ends_with(DROPPED) => {}
                None => name.push_str(DROPPED),
            }
        }
        policy
    }
}
