//! The arguments of `read_files`, checked.

use std::collections::BTreeMap;

use lakewire_values::{Error, Field, Result, bail, cast, error};

#[derive(Clone, Debug, PartialEq)]
pub struct FileRead {
    /// A file, a folder or a glob, as written.
    pub path: String,
    /// `None` is to be told from the files' names.
    pub format: Option<FileFormat>,
    pub csv: CsvOptions,
    pub schema: Option<Vec<Field>>,
    pub hints: Vec<Field>,
    pub infer_types: bool,
    /// The same for two calls that read the same files in the same way.
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Json,
    Parquet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CsvOptions {
    pub header: bool,
    pub separator: u8,
    pub quote: u8,
    /// Beside the doubled quote, which always stands for one.
    pub escape: Option<u8>,
    pub null: String,
}

const OPTIONS: &[&str] = &[
    "format",
    "schema",
    "schemaHints",
    "inferColumnTypes",
    "inferSchema",
    "header",
    "sep",
    "delimiter",
    "quote",
    "escape",
    "nullValue",
    "multiLine",
];

/// Databricks has these, and Lakewire does not.
const UNSUPPORTED_OPTIONS: &[&str] = &[
    "allowOverwrites",
    "avroSchema",
    "comment",
    "dateFormat",
    "encoding",
    "fileNamePattern",
    "ignoreCorruptFiles",
    "ignoreMissingFiles",
    "includeExistingFiles",
    "lineSep",
    "maxBytesPerTrigger",
    "maxFilesPerTrigger",
    "mergeSchema",
    "mode",
    "modifiedAfter",
    "modifiedBefore",
    "partitionColumns",
    "pathGlobFilter",
    "preferDate",
    "recursiveFileLookup",
    "rescuedDataColumn",
    "schemaEvolutionMode",
    "schemaLocation",
    "skipRows",
    "timestampFormat",
    "useStrictGlobber",
    "wholeText",
];

impl FileRead {
    pub(crate) fn new(path: String, options: BTreeMap<String, String>) -> Result<Self> {
        if let Some((scheme, _)) = path.split_once("://").filter(|(scheme, _)| *scheme != "file") {
            return Err(Error::unsupported(format!("reading files from {scheme}://")));
        }
        let mut read = FileRead {
            key: format!("{} {options:?}", path.trim_end_matches('/')),
            path,
            format: None,
            csv: CsvOptions { header: true, separator: b',', quote: b'"', escape: None, null: String::new() },
            schema: None,
            hints: Vec::new(),
            infer_types: true,
        };
        for (name, value) in &options {
            read.set(name, value).map_err(|error| error.without_position().with_context(format!("option {name}")))?;
        }
        if read.schema.is_some() && !read.hints.is_empty() {
            bail!(InvalidParameterValue, "schemaHints cannot be given with schema");
        }
        Ok(read)
    }

    /// Names are in lower case.
    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "format" => self.format = Some(FileFormat::named(value)?),
            "schema" => self.schema = Some(lakewire_syntax::parse_schema(value)?),
            "schemahints" => self.hints = lakewire_syntax::parse_schema(value)?,
            "infercolumntypes" | "inferschema" => self.infer_types = flag(name, value)?,
            "header" => self.csv.header = flag(name, value)?,
            "sep" | "delimiter" => self.csv.separator = byte(name, value)?,
            "quote" => self.csv.quote = byte(name, value)?,
            "escape" => self.csv.escape = Some(byte(name, value)?),
            "nullvalue" => self.csv.null = value.to_owned(),
            // Records may always span lines.
            "multiline" => drop(flag(name, value)?),
            _ => return Err(unknown_option(name)),
        }
        Ok(())
    }
}

impl FileFormat {
    fn named(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "json" => Ok(Self::Json),
            "parquet" => Ok(Self::Parquet),
            "avro" | "orc" | "xml" | "text" | "binaryfile" => {
                Err(Error::unsupported(format!("the file format {name}")))
            }
            _ => {
                Err(error!(InvalidParameterValue, "unknown file format \"{name}\"")
                    .with_hint("Use json, csv or parquet."))
            }
        }
    }
}

fn flag(name: &str, value: &str) -> Result<bool> {
    use lakewire_values::{Env, Type, Value};
    match cast::apply(value.into(), &Type::Text, &Type::Bool, cast::Context::Explicit, &Env::default()) {
        Ok(Value::Bool(flag)) => Ok(flag),
        _ => Err(error!(InvalidParameterValue, "option {name} must be true or false, not \"{value}\"")),
    }
}

fn byte(name: &str, value: &str) -> Result<u8> {
    match value.as_bytes() {
        b"\\t" => Ok(b'\t'),
        [byte] if !matches!(byte, b'\r' | b'\n') => Ok(*byte),
        _ => Err(error!(InvalidParameterValue, "option {name} must be one ASCII character, not \"{value}\"")),
    }
}

fn unknown_option(name: &str) -> Error {
    if let Some(known) = UNSUPPORTED_OPTIONS.iter().find(|known| known.eq_ignore_ascii_case(name)) {
        return Error::unsupported(format!("the read_files option {known}"));
    }
    let error = error!(InvalidParameterValue, "read_files has no option \"{name}\"");
    match OPTIONS.iter().min_by_key(|known| strsim::levenshtein(&known.to_lowercase(), name)) {
        Some(nearest) => error.with_hint(format!("The nearest name is {nearest}.")),
        None => error,
    }
}
