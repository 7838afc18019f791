//! Dates and instants that Spark wrote to Parquet in its legacy calendar, which is Julian before 15 October 1582.
//!
//! Spark did so before 3.0, or 3.1 for INT96, and later versions mark the files in which they still do. A value is
//! rebased as Spark rebases it: to the Gregorian day of the same name, so what was written as 0001-01-01 is read as that.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::datatypes::{
    ArrowTimestampType, DataType, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType,
};
use datafusion::common::ScalarValue;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::FileMetaData;
use lakewire_planner::IntoSql;
use lakewire_values::datetime::MICROS_PER_DAY;
use lakewire_values::{Error, Result, error};

/// 15 October 1582. Like the next two, it is in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1 March of the Julian year 0. Years that are counted from March end with their leap day.
const JULIAN_ORIGIN: i64 = -719_470;
/// 1 January 1900. Before it, the legacy calendar also has other offsets for time zones.
const FIRST_COMMON_DAY: i64 = -25_567;

const NAMES_OF_UTC: &[&str] = &["UTC", "UCT", "GMT", "GMT0", "GMT+0", "GMT-0", "Greenwich", "Universal", "Zulu", "Z"];

/// Which values of one Parquet file are in the legacy calendar.
#[derive(Clone)]
pub(crate) struct LegacyCalendar {
    /// Dates, and instants stored as INT64.
    has_legacy_dates: bool,
    has_legacy_int96: bool,
    /// The writer's time zone, which Spark records since 3.2.
    zone: Option<String>,
    /// For each top-level column, whether each of its leaves is an INT96.
    int96_leaves: HashMap<String, Vec<bool>>,
}

impl LegacyCalendar {
    /// `None` if the file has nothing to rebase.
    pub fn of(file: &FileMetaData) -> Option<Self> {
        let entries = file.key_value_metadata()?;
        let entry = |name: &str| entries.iter().find(|entry| entry.key.strip_prefix("org.apache.spark.") == Some(name));
        let text = |name: &str| entry(name).and_then(|entry| entry.value.as_deref());
        let is_before = |release: (u32, u32)| match text("version") {
            Some(version) => major_and_minor(version).is_some_and(|version| version < release),
            // The oldest versions recorded their schema, but not their number.
            None => entry("sql.parquet.row.metadata").is_some(),
        };
        let has_legacy_dates = entry("legacyDateTime").is_some() || is_before((3, 0));
        let has_legacy_int96 = entry("legacyINT96").is_some() || is_before((3, 1));
        if !has_legacy_dates && !has_legacy_int96 {
            return None;
        }
        let mut int96_leaves = HashMap::<String, Vec<bool>>::new();
        for leaf in file.schema_descr().columns() {
            let column = leaf.path().parts().first()?.clone();
            int96_leaves.entry(column).or_default().push(leaf.physical_type() == PhysicalType::INT96);
        }
        Some(Self { has_legacy_dates, has_legacy_int96, zone: text("timeZone").map(String::from), int96_leaves })
    }

    /// Whether a date or an instant is so early that the two calendars may give it different numbers.
    pub fn may_differ(value: &ScalarValue) -> bool {
        match value {
            ScalarValue::Date32(Some(day)) => i64::from(*day) < FIRST_GREGORIAN_DAY,
            ScalarValue::TimestampMicrosecond(Some(micros), _) => *micros < FIRST_COMMON_DAY * MICROS_PER_DAY,
            _ => false,
        }
    }

    /// The batch has whole top-level columns of the file, under their own names and not yet cast.
    pub fn rebase(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let mut leaves = self.int96_leaves.get(field.name()).into_iter().flatten().copied();
            columns.push(self.rebase_array(values, field.name(), &mut leaves)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(batch.schema(), columns, &options).sql()
    }

    /// Takes one item of `int96_leaves` for each leaf of the array.
    fn rebase_array(
        &self,
        array: &ArrayRef,
        column: &str,
        int96_leaves: &mut dyn Iterator<Item = bool>,
    ) -> Result<ArrayRef> {
        if array.data_type().is_nested() {
            let data = array.to_data();
            let mut children = Vec::new();
            for child in data.child_data() {
                children.push(self.rebase_array(&make_array(child.clone()), column, int96_leaves)?.to_data());
            }
            return Ok(make_array(data.into_builder().child_data(children).build().sql()?));
        }
        let is_int96 = int96_leaves.next().unwrap_or(false);
        let is_legacy = if is_int96 { self.has_legacy_int96 } else { self.has_legacy_dates };
        match array.data_type() {
            DataType::Date32 if is_legacy => {
                let rebased = |day: i32| day + days_to_add(day.into()) as i32;
                Ok(Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebased)))
            }
            // Spark has never written a `timestamp_ntz` in the legacy calendar.
            DataType::Timestamp(unit, zone) if is_legacy && (is_int96 || zone.is_some()) => match unit {
                TimeUnit::Second => self.rebase_instants::<TimestampSecondType>(array, column, 1),
                TimeUnit::Millisecond => self.rebase_instants::<TimestampMillisecondType>(array, column, 1_000),
                TimeUnit::Microsecond => self.rebase_instants::<TimestampMicrosecondType>(array, column, 1_000_000),
                TimeUnit::Nanosecond => self.rebase_instants::<TimestampNanosecondType>(array, column, 1_000_000_000),
            },
            _ => Ok(array.clone()),
        }
    }

    fn rebase_instants<T: ArrowTimestampType>(
        &self,
        array: &ArrayRef,
        column: &str,
        ticks_per_second: i64,
    ) -> Result<ArrayRef> {
        let ticks_per_day = ticks_per_second * 86_400;
        let is_utc = self.zone.as_deref().is_some_and(|zone| NAMES_OF_UTC.contains(&zone.trim_start_matches("Etc/")));
        let rebased = array.as_primitive::<T>().try_unary::<_, T, Error>(|ticks: i64| {
            let day = ticks.div_euclid(ticks_per_day);
            if day < FIRST_COMMON_DAY && !is_utc {
                return Err(self.unknown_instant(column));
            }
            Ok(ticks + days_to_add(day) * ticks_per_day)
        })?;
        Ok(Arc::new(rebased.with_data_type(array.data_type().clone())))
    }

    fn unknown_instant(&self, column: &str) -> Error {
        let detail = match &self.zone {
            Some(zone) => format!("Its value depends on the offsets that the writer's Java had for the zone {zone}."),
            None => "Its value depends on the writer's time zone, which the file does not record.".to_owned(),
        };
        error!(FeatureNotSupported, "column \"{column}\" has a timestamp before 1900 in Spark's legacy calendar")
            .with_detail(detail)
            .with_hint(
                "Write the file again with Spark 3.2 or later, with spark.sql.parquet.datetimeRebaseModeInWrite and \
                 spark.sql.parquet.int96RebaseModeInWrite set to CORRECTED.",
            )
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// From a day of the legacy calendar to the Gregorian one of the same name. The two agree in the third century, and
/// part by a day with each leap day that only the Julian calendar has.
fn days_to_add(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return 0;
    }
    let year = (4 * (day - JULIAN_ORIGIN) + 3).div_euclid(4 * 365 + 1);
    2 - year.div_euclid(100) + year.div_euclid(400)
}
