//! The secret keys with which a second connection cancels a session's statement.

use std::collections::HashMap;

use lakewire_engine::{Canceller, Session};
use parking_lot::Mutex;

use super::codec::CancelKey;

#[derive(Default)]
pub struct CancelKeys(Mutex<HashMap<CancelKey, Canceller>>);

impl CancelKeys {
    pub fn issue(&self, session: &Session) -> CancelKey {
        let key = CancelKey { session: session.id(), secret: rand::random() };
        self.0.lock().insert(key, session.canceller());
        key
    }

    pub fn revoke(&self, key: CancelKey) {
        self.0.lock().remove(&key);
    }

    /// A wrong key does nothing, and its sender is not told.
    pub fn cancel(&self, key: CancelKey) {
        let canceller = self.0.lock().get(&key).cloned();
        if let Some(canceller) = canceller {
            canceller.cancel();
        }
    }
}
