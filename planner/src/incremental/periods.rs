//! A key that is the day, the month or the window of a time says which times to read.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use lakewire_values::Type;
use lakewire_values::compare::read_integer_pair;
use lakewire_values::datetime::MICROS_PER_DAY;

use super::keys::Key;
use crate::columns::arrow_type;
use crate::kernels::{Call, called};

/// The hint that the key gives about the time that it is computed from.
pub(super) fn period_of(Key { expr, values, reach }: &Key) -> Option<Key> {
    let (call, args) = called::<Call>(expr).filter(|_| reach.is_none())?;
    let (time, ty, starts, length): (_, _, Vec<Option<i64>>, _) = match (call.function.name, args) {
        ("cast", [time]) if call.result == Type::Date => {
            let start = |days: Option<i32>| days.map(|days| i64::from(days).saturating_mul(MICROS_PER_DAY));
            (time, &call.arg_types[0], values.as_primitive::<Date32Type>().iter().map(start).collect(), MICROS_PER_DAY)
        }
        ("date_trunc", [unit, time, ..]) => {
            let days = match unit.as_literal()?.try_as_str()?? {
                "second" | "minute" | "hour" | "day" => 1,
                "week" => 7,
                "month" => 31,
                "quarter" => 92,
                "year" => 366,
                _ => return None,
            };
            let starts = values.as_primitive_opt::<TimestampMicrosecondType>()?.iter().collect();
            (time, &call.arg_types[1], starts, days * MICROS_PER_DAY)
        }
        ("sort_key", [window]) => {
            let (call, args) = called::<Call>(window).filter(|(call, _)| call.function.name == "window")?;
            let windows = values.as_binary::<i32>().iter().map(|key| key.and_then(read_integer_pair));
            let (starts, lengths): (_, Vec<_>) =
                windows.map(|window| window.map(|(start, end)| (start, end - start)).unzip()).unzip();
            (&args[0], &call.arg_types[0], starts, lengths.into_iter().flatten().max()?)
        }
        _ => return None,
    };
    // No zone is a day away from UTC, and no clock has jumped by more.
    let slack = match ty {
        Type::Timestamp(_) => 0,
        Type::Timestamptz(_) => MICROS_PER_DAY,
        _ => return None,
    };
    let starts =
        TimestampMicrosecondArray::from_iter(starts.into_iter().map(|start| Some(start?.saturating_sub(slack))));
    Some(Key {
        expr: time.clone(),
        values: Arc::new(starts.with_data_type(arrow_type(ty))),
        reach: Some(length + 2 * slack),
    })
}
