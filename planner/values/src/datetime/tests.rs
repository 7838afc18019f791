//! Expected values are those of PostgreSQL 15. An error is shown by its SQLSTATE.

use super::calendar::Date;
use super::*;
use crate::{Env, Result, Type, text};

fn shown<T>(result: Result<T>, show: impl FnOnce(T) -> String) -> String {
    result.map_or_else(|error| error.state().code().to_owned(), show)
}

#[track_caller]
fn check(ty: Type, cases: &[(&str, &str)]) {
    let time_zone = TimeZone::parse("America/New_York").unwrap();
    let env = Env { time_zone, transaction_time: 1_704_070_800_000_000, ..Env::default() };
    for (input, expected) in cases {
        assert_eq!(
            shown(text::parse(input, &ty, &env), |value| text::to_string(&value, &ty, &env)),
            *expected,
            "{input}"
        );
    }
}

#[test]
fn days_and_dates_are_inverses() {
    for days in (-3_000_000..3_000_000).step_by(97) {
        let date = Date::from_days(days);
        assert!(date.is_valid() && date.days() == days, "{date:?}");
    }
}

#[test]
fn dates() {
    for input in ["January 8, 1999", "1/8/99", "08-Jan-1999", "19990108", "1999.008", "J2451187", "1999-01-08 +02"] {
        check(Type::Date, &[(input, "1999-01-08")]);
    }
    check(
        Type::Date,
        &[
            ("January 8, 99 BC", "0099-01-08 BC"),
            ("today", "2023-12-31"),
            ("-infinity", "-infinity"),
            ("5874897-12-31", "5874897-12-31"),
            ("5874898-01-01", "22008"),
            ("2023-02-29", "22008"),
            ("18/1/1999", "22008"),
            ("2024-01", "22007"),
        ],
    );
}

#[test]
fn times() {
    check(
        Type::TIME,
        &[("04:05 PM", "16:05:00"), ("040506-08", "04:05:06"), ("23:59:60", "24:00:00"), ("24:00:01", "22008")],
    );
}

#[test]
fn timestamps_with_zones() {
    check(
        Type::TIMESTAMPTZ,
        &[
            ("2024-01-01T10:00:00.1234567+05:30", "2023-12-31 23:30:00.123457-05"),
            ("Mon Feb 10 17:32:01 1997 PST", "1997-02-10 20:32:01-05"),
            ("2024-01-01 10:00 utc+3", "2024-01-01 08:00:00-05"),
            ("2024-03-10 02:30", "2024-03-10 03:30:00-04"),
            ("2024-11-03 01:30", "2024-11-03 01:30:00-05"),
            ("2500-07-01 12:00", "2500-07-01 12:00:00-04"),
            ("1800-01-01", "1800-01-01 00:00:00-04:56:02"),
            ("now", "2023-12-31 20:00:00-05"),
            ("2024-01-01 10:00:00+16", "22009"),
            ("2024-01-01 10:00 foo/bar", "22023"),
        ],
    );
}

#[test]
fn intervals() {
    check(
        Type::Interval,
        &[
            ("-1-2 3 4:05:06", "-1 years -2 mons +3 days 04:05:06"),
            ("@ 1 min ago", "-00:01:00"),
            ("1.5 weeks", "10 days 12:00:00"),
            ("P1Y2M3DT4H5M6.5S", "1 year 2 mons 3 days 04:05:06.5"),
            ("P0001-02-03T04:05:06", "1 year 2 mons 3 days 04:05:06"),
            ("1 day 1 day", "22007"),
            ("2147483648 days", "22015"),
            ("178956971 years", "22008"),
        ],
    );
}

#[test]
fn qualified_intervals() {
    for (input, leading, last, expected) in [
        ("1.5", "day", None, "1 day"),
        ("1 2:03:04", "day", Some("minute"), "1 day 02:03:00"),
        ("1:02", "minute", Some("second"), "00:01:02"),
        ("2", "week", None, "14 days"),
        ("1", "day", Some("year"), "42601"),
    ] {
        let show = |interval| text::to_string(&crate::Value::Interval(interval), &Type::Interval, &Env::default());
        assert_eq!(shown(parse_qualified_interval(input, leading, last), show), expected);
    }
}

#[test]
fn zone_names_and_summer_offsets() {
    for (name, expected) in [
        ("europe/rome", "Europe/Rome 7200"),
        ("GMT+01:00", "GMT+01:00 -3600"),
        ("-7.5", "<-07:30>+07:30 -27000"),
        ("cet-1cest,M3.5.0,M10.5.0/3", "CET-1CEST,M3.5.0,M10.5.0/3 7200"),
        ("PST", "22023"),
    ] {
        assert_eq!(
            shown(TimeZone::parse(name), |zone| format!("{zone} {}", zone.offset_at(1_720_000_000_000_000))),
            expected
        );
    }
}
