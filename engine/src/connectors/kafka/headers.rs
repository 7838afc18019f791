//! A record's headers as a value.
//!
//! `rdkafka` panics at a header whose key is not UTF-8, and has no other safe way to a header. So that one call is made
//! under `catch_unwind`, and its panic is kept from the log, where it would pass for a fault of the server.

use std::cell::Cell;
use std::panic;
use std::sync::Once;

use lakewire_values::{Value, error};
use rdkafka::Message;
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header, Headers};

use crate::runtime::Notices;

thread_local! {
    static EXPECTS_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// An array of keys and values, or NULL for a record without headers.
pub(super) fn headers_column(message: &BorrowedMessage<'_>, notices: &Notices) -> Value<'static> {
    let Some(headers) = message.headers() else { return Value::Null };
    let mut list = Vec::new();
    for index in 0..headers.count() {
        let header = readable_header(headers, index).unwrap_or_else(|| {
            notices.warn(error!(
                Warning,
                "a header at offset {} of partition {} of \"{}\" has a key that is not UTF-8, and is read without its value",
                message.offset(),
                message.partition(),
                message.topic()
            ));
            Header { key: "\u{fffd}", value: None }
        });
        list.push(Value::Row(vec![header.key.to_owned().into(), Value::from(header.value.map(<[u8]>::to_vec))]));
    }
    Value::Array(list)
}

fn readable_header(headers: &BorrowedHeaders, index: usize) -> Option<Header<'_, &[u8]>> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |details| {
            if !EXPECTS_PANIC.get() {
                report(details);
            }
        }));
    });
    EXPECTS_PANIC.set(true);
    let header = panic::catch_unwind(move || headers.try_get(index));
    EXPECTS_PANIC.set(false);
    header.ok().flatten()
}
