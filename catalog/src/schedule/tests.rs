//! The expected dates come from a calendar, not from this code.

use super::*;

fn utc(text: &str) -> DateTime<Utc> {
    let seconds = if text.len() == "2024-01-01 00:00".len() { ":00" } else { "" };
    format!("{text}{seconds}Z").parse().unwrap()
}

/// Checks successive runs. Every time is in UTC, and the first is where the search starts.
#[track_caller]
fn assert_runs(expression: &str, zone: &str, times: &[&str]) {
    let schedule = Schedule::cron(expression, zone).unwrap();
    for pair in times.windows(2) {
        let next = schedule.next_run(DateTime::UNIX_EPOCH, utc(pair[0]));
        assert_eq!(next, Some(utc(pair[1])), "{expression} after {}", pair[0]);
    }
}

#[test]
fn every_counts_from_its_anchor() {
    let schedule = Schedule::every(2, "hour").unwrap();
    let next = |after| schedule.next_run(utc("2024-01-01 10:15:00.5"), utc(after)).unwrap();
    assert_eq!(next("2023-01-01 00:00"), utc("2024-01-01 12:15:00.5"));
    assert_eq!(next("2024-01-01 12:15:00.4"), utc("2024-01-01 12:15:00.5"));
    assert_eq!(next("2024-01-01 12:15:00.5"), utc("2024-01-01 14:15:00.5"));
    assert_eq!(next("2024-03-01 01:00"), utc("2024-03-01 02:15:00.5"));
}

#[test]
fn every_has_limits() {
    for (unit, limit) in [("hour", 72), ("day", 31), ("week", 8)] {
        assert!(Schedule::every(limit, unit).is_ok());
        assert_eq!(Schedule::every(limit + 1, unit).unwrap_err().state().code(), "22023");
    }
    assert!(Schedule::every(u32::MAX, "minute").unwrap().next_run(DateTime::UNIX_EPOCH, Utc::now()).is_some());
    assert_eq!(Schedule::every(0, "second").unwrap_err().message(), "invalid schedule EVERY 0 SECONDS");
    assert_eq!(Schedule::every(1, "month").unwrap_err().message(), "invalid schedule unit \"month\"");
}

#[test]
fn prints_as_databricks_does() {
    assert_eq!(Schedule::every(1, "hour").unwrap().to_string(), "EVERY 1 HOURS");
    let cron = Schedule::cron("0 30 2 * * ?", "europe/paris").unwrap();
    assert_eq!(cron.to_string(), "CRON '0 30 2 * * ?' AT TIME ZONE 'Europe/Paris'");
}

#[test]
fn steps_restart_and_ranges_wrap() {
    assert_runs("* * * * * ?", "UTC", &["2024-12-31 23:59:58.7", "2024-12-31 23:59:59", "2025-01-01 00:00"]);
    assert_runs("0 10/35 * * * ?", "UTC", &["2024-01-01 00:10", "2024-01-01 00:45", "2024-01-01 01:10"]);
    assert_runs(
        "0 0 22-3/2 * * ?",
        "UTC",
        &["2024-01-01 22:00", "2024-01-02 00:00", "2024-01-02 02:00", "2024-01-02 22:00"],
    );
    assert_runs(
        "0 0 0 1 dec-Jan,7 ?",
        "UTC",
        &["2024-01-01 00:00", "2024-07-01 00:00", "2024-12-01 00:00", "2025-01-01 00:00"],
    );
}

#[test]
fn day_fields() {
    // In 2024, 1 June was a Saturday and 30 June a Sunday.
    for (days, dates) in [
        ("L * ?", &["01-31", "02-29", "03-31"][..]),
        ("L-2 * ?", &["01-29", "02-27", "03-29"]),
        ("L-30 * ?", &["01-01", "03-01", "05-01"]),
        ("LW * ?", &["05-31", "06-28", "07-31", "08-30"]),
        ("L-1W * ?", &["05-30", "06-28", "07-30"]),
        ("1W * ?", &["05-01", "06-03", "07-01", "08-01", "09-02"]),
        ("15w * ?", &["05-15", "06-14", "07-15", "08-15", "09-16"]),
        ("31W * ?", &["01-31", "03-29", "05-31", "07-31"]),
        ("*/15 * ?", &["01-16", "01-31", "02-01"]),
        ("? * 1", &["06-01", "06-02", "06-09"]),
        ("? * L", &["06-01", "06-08"]),
        ("? * SAT-mon", &["06-01", "06-02", "06-03", "06-08"]),
        ("? * 3L", &["05-28", "06-25", "07-30"]),
        ("? * 5#2", &["05-09", "06-13", "07-11"]),
        ("? * FRI#5", &["03-29", "05-31", "08-30", "11-29"]),
    ] {
        let times: Vec<_> = dates.iter().map(|date| format!("2024-{date} 00:00")).collect();
        assert_runs(&format!("0 0 0 {days}"), "UTC", &times.iter().map(String::as_str).collect::<Vec<_>>());
    }
}

#[test]
fn years() {
    assert_runs("0 0 0 29 2 ?", "UTC", &["2096-02-29 00:00", "2104-02-29 00:00"]);
    assert_runs("0 0 0 1 1 ? 2030/5", "UTC", &["2024-06-01 00:00", "2030-01-01 00:00", "2035-01-01 00:00"]);
    let once = Schedule::cron("0 0 0 1 1 ? 2030", "UTC").unwrap();
    assert_eq!(once.next_run(DateTime::UNIX_EPOCH, utc("2030-01-01 00:00")), None);
}

#[test]
fn a_time_lost_in_spring_is_skipped() {
    // Paris went from 02:00 to 03:00 at 01:00 UTC on 31 March 2024.
    assert_runs("0 30 2 * * ?", "Europe/Paris", &["2024-03-30 01:30", "2024-04-01 00:30"]);
    assert_runs("0 30 * * * ?", "Europe/Paris", &["2024-03-31 00:30", "2024-03-31 01:30"]);
    // Samoa had no 30 December 2011.
    assert_runs("0 0 12 * * ?", "Pacific/Apia", &["2011-12-29 22:00", "2011-12-30 22:00"]);
}

#[test]
fn a_repeated_time_fires_twice_only_in_an_hourly_schedule() {
    // Paris went from 03:00 back to 02:00 at 01:00 UTC on 27 October 2024.
    assert_runs("0 30 2 * * ?", "Europe/Paris", &["2024-10-26 00:30", "2024-10-27 00:30", "2024-10-28 01:30"]);
    assert_runs("0 30 2 * * ?", "Europe/Paris", &["2024-10-27 01:10", "2024-10-28 01:30"]);
    assert_runs("0 0/30 1-3 * * ?", "Europe/Paris", &["2024-10-27 00:00", "2024-10-27 00:30", "2024-10-27 02:00"]);
    let halves = [
        "2024-10-26 23:30",
        "2024-10-27 00:00",
        "2024-10-27 00:30",
        "2024-10-27 01:00",
        "2024-10-27 01:30",
        "2024-10-27 02:00",
    ];
    assert_runs("0 0/30 0-23 * * ?", "Europe/Paris", &halves);
    assert_runs("* * * * * ?", "Europe/Paris", &["2024-10-27 00:59:59", "2024-10-27 01:00", "2024-10-27 01:00:01"]);
    // Lord Howe Island went back by half an hour, from 02:00, at 15:00 UTC on 6 April 2024.
    assert_runs("0 45 * * * ?", "Australia/Lord_Howe", &["2024-04-06 14:45", "2024-04-06 15:15", "2024-04-06 16:15"]);
}

#[test]
fn errors_name_the_field_and_the_value() {
    for (expression, expected) in [
        ("0 4 * * *", "must have 6 or 7 fields, not 5"),
        ("0 0 4 * * ? * *", "must have 6 or 7 fields, not 8"),
        ("60 0 4 * * ?", "second field \"60\" in cron expression: a value must be from 0 to 59"),
        ("0 */0 4 * * ?", "minute field \"*/0\" in cron expression: the step must be from 1 to 59"),
        ("0 0 ? * * ?", "hour field \"?\""),
        ("0 0 1,,2 * * ?", "hour field \"1,,2\""),
        ("0 0 4 * * *", "day-of-week field \"*\" in cron expression: exactly one of them must be \"?\""),
        ("0 0 4 ? * ?", "exactly one of them must be \"?\""),
        ("0 0 4 0 * ?", "day-of-month field \"0\""),
        ("0 0 4 L-31 * ?", "day-of-month field \"L-31\""),
        ("0 0 4 1,L * ?", "day-of-month field \"1,L\" in cron expression: L and W cannot be part of a list"),
        ("0 0 4 1-5W * ?", "day-of-month field \"1-5W\""),
        ("0 0 4 * January ?", "month field \"January\""),
        ("0 0 4 ? * 0", "day-of-week field \"0\" in cron expression: a value must be from 1 to 7, or SUN to SAT"),
        ("0 0 4 ? * 2#6", "day-of-week field \"2#6\""),
        ("0 0 4 ? * 2#1,3#1", "day-of-week field \"2#1,3#1\""),
        ("0 0 4 * * ? 2200", "year field \"2200\""),
        ("0 0 4 * * ? 2031-2030", "year field \"2031-2030\""),
        ("0 0 4 30 FEB ?", "never fires: there is no day-of-month \"30\" in month \"FEB\""),
        ("0 0 4 ? 2 2#5 2030", "never fires: there is no day-of-week \"2#5\" in month \"2\" of year \"2030\""),
    ] {
        let error = Schedule::cron(expression, "UTC").unwrap_err();
        assert_eq!(error.state().code(), "22023");
        assert!(error.message().contains(expected), "{expression}: {error}");
    }
    for zone in ["LOCAL", "Mars/Olympus", ""] {
        let error = Schedule::cron("0 0 4 * * ?", zone).unwrap_err();
        assert_eq!(error.message(), format!("time zone \"{zone}\" not recognized"));
    }
}
