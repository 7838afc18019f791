//! A reader for each format, which cuts a file into records and values.

pub(super) mod avro;
pub(super) mod columnar;
pub(super) mod csv;
pub(super) mod dialect;
pub(super) mod header;
pub(super) mod json;
pub(super) mod json_records;
pub(super) mod parquet_footer;
pub(super) mod plain;
