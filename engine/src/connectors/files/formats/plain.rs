//! Files whose columns are always the same: text and binaryFile.

use std::io::{BufRead, BufReader, Read};

use lakewire_planner::FileFormat;
use lakewire_values::limits::LINE_BYTES;
use lakewire_values::{Result, Type, Value, bail, error};

use crate::connectors::delimited::{BYTE_ORDER_MARK, input_failure, skip_text, too_long};
use crate::connectors::files::assembler::{Assembler, Route, json_string};
use crate::connectors::files::decoding::Reader;
use crate::connectors::files::encoding::{Text, with_line_feeds};
use crate::connectors::files::portion::LastLine;
use crate::connectors::files::typing::shape::Shape;
use crate::runtime::{BATCH_BYTES, BATCH_ROWS};

pub(crate) fn fixed_columns(format: Option<FileFormat>) -> Vec<(String, Shape)> {
    let columns = match format {
        Some(FileFormat::Text) => vec![("value", Type::Text)],
        Some(FileFormat::Binary) => vec![
            ("path", Type::Text),
            ("modificationTime", Type::TIMESTAMPTZ),
            ("length", Type::Int8),
            ("content", Type::Bytea),
        ],
        _ => Vec::new(),
    };
    columns.into_iter().map(|(name, ty)| (name.to_owned(), Shape::Scalar(ty))).collect()
}

fn expect_moderate(bytes: u64) -> Result<()> {
    if bytes >= LINE_BYTES.get() as u64 {
        return Err(too_long("a value"));
    }
    Ok(())
}

/// Reads up to the separator, or to the end if there is none. False is the end of the input.
pub(crate) fn next_line(input: &mut impl BufRead, separator: Option<&[u8]>, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let mut input = input.take(LINE_BYTES.get() as u64);
    match separator {
        Some(separator @ [.., last]) => {
            while !line.ends_with(separator) && input.read_until(*last, line).map_err(input_failure)? > 0 {}
        }
        _ => _ = input.read_to_end(line).map_err(input_failure)?,
    }
    expect_moderate(line.len() as u64).map(|()| !line.is_empty())
}

pub(crate) fn read_text(assembler: Assembler) -> Result<Reader> {
    // A stray note among tables is not a table of one column.
    let (columns, source) = (&assembler.decoding.columns, assembler.source());
    let is_own =
        |name: &str| name == "value" || source.partitions(&assembler.file).iter().any(|(folder, _)| folder == name);
    if source.read.format.is_none() && !columns.iter().all(|column| is_own(&column.name)) {
        return Err(error!(InvalidParameterValue, "it is plain text, and other files are not")
            .with_hint("Choose the files with a glob or with fileNamePattern, or give the option format."));
    }
    let (source, route) = (assembler.source().clone(), assembler.route("value")?);
    let options = source.read.text.clone();
    let Text { input, last_line, .. } = source.open_text(&assembler.file)?;
    let is_by_lines = !options.whole && options.line_separator.is_none();
    let separator = (!options.whole).then(|| options.line_separator.unwrap_or("\n".into()).into_bytes());
    let mut input = BufReader::new(if is_by_lines { with_line_feeds(input, 1 << 16)?.1 } else { input });
    let mut number = skip_text(&mut input, assembler.file.portion.start)?;
    let mut line = Vec::new();
    let mut add_line = move |assembler: &mut Assembler| {
        if !next_line(&mut input, separator.as_deref(), &mut line)? {
            return Ok(None);
        }
        let value = line.strip_suffix(separator.as_deref().unwrap_or_default());
        let is_held = match last_line {
            _ if value.is_some() => false,
            LastLine::Take => false,
            LastLine::HoldIfBroken => str::from_utf8(&line).is_err_and(|cause| cause.error_len().is_none()),
            LastLine::Hold => true,
        };
        if is_held {
            assembler.source().hold(&assembler.file, line.len() as u64);
            return Ok(None);
        }
        let value = value.unwrap_or(&line);
        let value = value.strip_suffix(b"\r").filter(|_| is_by_lines).unwrap_or(value);
        let value = value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(value);
        match (str::from_utf8(value), route) {
            (Err(_), _) => return Err(assembler.source().undecodable()),
            (Ok(text), Route::Column(column)) if !assembler.put_plain(column, text) => {
                match assembler.parse(column, text) {
                    Ok(value) => assembler.put(column, value)?,
                    Err(cause) => assembler.misfit(column, &json_string(text), cause)?,
                }
            }
            (Ok(text), Route::Rescue) => assembler.rescue("value", &json_string(text)),
            _ => {}
        }
        assembler.end_row(value);
        Ok(Some(value.len()))
    };
    Ok(assembler.into_reader(move |assembler| {
        let mut bytes = 0;
        while assembler.row < BATCH_ROWS && bytes < BATCH_BYTES {
            number += 1;
            let Some(length) =
                add_line(assembler).map_err(|cause| source.blame(&assembler.file, Some(number), cause))?
            else {
                break;
            };
            bytes += length;
        }
        Ok(())
    }))
}

pub(crate) fn read_binary(assembler: Assembler) -> Result<Reader> {
    let mut is_read = false;
    Ok(assembler.into_reader(move |assembler| {
        if std::mem::replace(&mut is_read, true) {
            return Ok(());
        }
        let (source, file) = (assembler.source().clone(), assembler.file.clone());
        for (name, shape) in fixed_columns(Some(FileFormat::Binary)) {
            let (Route::Column(column), ty) = (assembler.route(&name)?, shape.into_type()) else { continue };
            if assembler.column(column).ty != ty {
                bail!(DatatypeMismatch, "the column \"{name}\" of the format binaryFile has the type {ty}");
            }
            let value = match ty {
                Type::Text => source.shown(&file.path).into(),
                Type::Int8 => Value::Int(file.bytes as i64),
                Type::Bytea => {
                    let mut content = Vec::new();
                    expect_moderate(file.bytes)?;
                    source.open_raw(&file)?.read_to_end(&mut content).map_err(input_failure)?;
                    content.into()
                }
                _ => Value::Timestamp(file.modified),
            };
            assembler.put(column, value)?;
        }
        assembler.end_row(&[]);
        Ok(())
    }))
}
