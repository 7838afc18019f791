//! Keeping from a user the errors and warnings that may quote what their statement reads with another's rights.

use futures::{StreamExt, TryStreamExt};
use lakewire_catalog::Withheld;
use lakewire_values::Error;

use crate::runtime::Batches;

/// Passes a statement's errors on, without their text if there is a reason to withhold it.
#[derive(Clone, Copy)]
pub(super) struct ErrorFilter(pub Option<Withheld>);

impl ErrorFilter {
    pub fn error(self, error: Error) -> Error {
        match self.0 {
            Some(withheld) => withheld.error(error),
            None => error,
        }
    }

    /// For the errors that come while the rows are being sent.
    pub fn batches(self, batches: Batches) -> Batches {
        match self.0 {
            Some(withheld) => batches.map_err(move |error| withheld.error(error)).boxed(),
            None => batches,
        }
    }
}
