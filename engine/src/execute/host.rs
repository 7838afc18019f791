//! Answering the binder's questions.

use lakewire_catalog::Id;
use lakewire_planner::{FileRead, Host};
use lakewire_values::{Field, Result};

use crate::cancel::Cancel;
use crate::files::{self, Location};
use crate::settings::Settings;
use crate::transaction::Snapshot;

pub(crate) struct BindingHost<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub cancel: &'a Cancel,
}

impl Host for BindingHost<'_> {
    fn new_id(&self) -> Result<Id> {
        self.snapshot.core.new_id()
    }

    fn infer_columns(&self, read: &FileRead) -> Result<Option<Vec<Field>>> {
        let listed = Location::resolve(self.snapshot, &read.path)?.list(self.cancel)?;
        Ok(Some(files::infer_columns(read, &listed, &[], self.cancel)?).filter(|columns| !columns.is_empty()))
    }

    fn setting(&self, name: &str) -> Result<String> {
        self.settings.get(name).map(String::from)
    }
}
