use super::Table;

pub(super) fn register(_table: &mut Table) {}
