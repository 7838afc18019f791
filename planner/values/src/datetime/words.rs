//! The words that dates, times and intervals are written with. Every lookup takes lower case.

use super::calendar::{DAY_NAMES, MONTH_NAMES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Zone,
    ZoneHour,
    ZoneMinute,
    DayOfWeek,
    DayOfYear,
    IsoDayOfWeek,
    IsoYear,
    Julian,
    Epoch,
}

impl Unit {
    /// The units of intervals and of `date_trunc`.
    pub fn parse(word: &str) -> Option<Self> {
        // PostgreSQL looks at ten characters, which is how it takes the plurals of the long words.
        Some(match word.get(..10).unwrap_or(word) {
            "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecon" => Self::Microsecond,
            "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecon" => Self::Millisecond,
            "s" | "sec" | "secs" | "second" | "seconds" => Self::Second,
            "m" | "min" | "mins" | "minute" | "minutes" => Self::Minute,
            "h" | "hr" | "hrs" | "hour" | "hours" => Self::Hour,
            "d" | "day" | "days" => Self::Day,
            "w" | "week" | "weeks" => Self::Week,
            "mon" | "mons" | "month" | "months" => Self::Month,
            "qtr" | "quarter" => Self::Quarter,
            "y" | "yr" | "yrs" | "year" | "years" => Self::Year,
            "dec" | "decs" | "decade" | "decades" => Self::Decade,
            "c" | "cent" | "century" | "centuries" => Self::Century,
            "mil" | "mils" | "millennium" | "millennia" => Self::Millennium,
            "timezone" => Self::Zone,
            "timezone_h" => Self::ZoneHour,
            "timezone_m" => Self::ZoneMinute,
            _ => return None,
        })
    }

    /// The fields of `extract`.
    pub fn parse_field(word: &str) -> Option<Self> {
        Self::parse(word).or_else(|| match Keyword::parse(word)? {
            Keyword::Label(unit) => Some(unit),
            Keyword::Epoch => Some(Self::Epoch),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keyword {
    Month(i64),
    Weekday,
    Meridiem {
        pm: bool,
    },
    Era {
        bc: bool,
    },
    Now,
    DaysFromToday(i64),
    Midnight,
    Epoch,
    Infinity {
        negative: bool,
    },
    Daylight,
    /// Says what the next number is, as in `J2451187`.
    Label(Unit),
    /// ISO 8601's `T`.
    TimeFollows,
    Noise,
}

impl Keyword {
    pub fn parse(word: &str) -> Option<Self> {
        let is_word = |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
        Some(match word {
            "t" => Self::TimeFollows,
            "am" | "pm" => Self::Meridiem { pm: word == "pm" },
            "ad" | "bc" => Self::Era { bc: word == "bc" },
            "now" => Self::Now,
            "yesterday" => Self::DaysFromToday(-1),
            "today" => Self::DaysFromToday(0),
            "tomorrow" => Self::DaysFromToday(1),
            "allballs" => Self::Midnight,
            "epoch" => Self::Epoch,
            "infinity" | "-infinity" => Self::Infinity { negative: word.starts_with('-') },
            "dst" => Self::Daylight,
            "at" | "on" => Self::Noise,
            "y" => Self::Label(Unit::Year),
            "m" => Self::Label(Unit::Month),
            "d" => Self::Label(Unit::Day),
            "h" => Self::Label(Unit::Hour),
            "mm" => Self::Label(Unit::Minute),
            "s" => Self::Label(Unit::Second),
            "j" | "jd" | "julian" => Self::Label(Unit::Julian),
            "dow" => Self::Label(Unit::DayOfWeek),
            "doy" => Self::Label(Unit::DayOfYear),
            "isodow" => Self::Label(Unit::IsoDayOfWeek),
            "isoyear" => Self::Label(Unit::IsoYear),
            "sept" => Self::Month(9),
            "tues" | "weds" | "thur" | "thurs" => Self::Weekday,
            _ if DAY_NAMES.iter().any(is_word) => Self::Weekday,
            _ => Self::Month(MONTH_NAMES.iter().position(is_word)? as i64 + 1),
        })
    }
}
