//! Parquet files.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::TimeUnit;
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use lakewire_planner::{IntoSql, columns};
use lakewire_values::cast::{self, Context};
use lakewire_values::{Error, Field, Result, Type, Value, bail, error, text};

use super::shape::{self, Shape};
use super::{BATCH_ROWS, Decoding, InputFile, Reading, misfit};

fn unreadable(file: &InputFile, cause: impl std::fmt::Display) -> Error {
    file.blame("", error!(BadCopyFileFormat, "not a readable Parquet file ({cause})"))
}

fn open(file: &InputFile) -> Result<(ParquetRecordBatchReaderBuilder<File>, Vec<Field>)> {
    let input = file.open()?;
    let mut metadata =
        ArrowReaderMetadata::load(&input, ArrowReaderOptions::new()).map_err(|cause| unreadable(file, cause))?;
    // Spark's and Hive's timestamps would wrap around after 2262 if they were read as nanoseconds.
    if let Some(schema) =
        Int96Coercer::new(metadata.parquet_schema(), metadata.schema(), &TimeUnit::Microsecond).coerce()
    {
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
            .map_err(|cause| unreadable(file, cause))?;
    }
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input, metadata);
    let mut fields: Vec<Field> = Vec::new();
    for field in builder.schema().fields() {
        let unsupported =
            || Error::unsupported(format!("the type {} of column \"{}\"", field.data_type(), field.name()));
        if fields.iter().any(|earlier| shape::same_name(&earlier.name, field.name())) {
            return Err(file.blame("", error!(DuplicateColumn, "it has the column \"{}\" twice", field.name())));
        }
        fields.push(Field::new(
            field.name(),
            columns::sql_type(field.data_type()).ok_or_else(|| file.blame("", unsupported()))?,
        ));
    }
    Ok((builder, fields))
}

pub(super) fn infer(file: &InputFile) -> Result<Shape> {
    let (builder, fields) = open(file)?;
    let shapes = fields.into_iter().zip(builder.schema().fields()).map(|(field, arrow)| {
        (field.name, if arrow.data_type().is_null() { Shape::Unknown } else { Shape::of_type(field.ty) })
    });
    Ok(Shape::Struct(shapes.collect()))
}

pub(super) fn read(decoding: Arc<Decoding>, file: InputFile) -> Result<Reading> {
    let (builder, found) = open(&file)?;
    let sources =
        decoding.sources(found.iter().map(|field| field.name.as_str())).map_err(|cause| file.blame("", cause))?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), sources.iter().flatten().copied());
    let reader =
        builder.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(|cause| unreadable(&file, cause))?;
    let fields = decoding.projected();
    let schema = columns::schema(&fields);
    Ok(Box::new(reader.map(move |batch| {
        let batch = batch.map_err(|cause| unreadable(&file, cause))?;
        let column = |(source, field): (&Option<usize>, &Field)| match source
            .and_then(|index| Some((batch.column_by_name(&found[index].name)?, &found[index].ty)))
        {
            Some((array, from)) => {
                convert(&decoding, array, from, &field.ty).map_err(|cause| file.blame("", misfit(field, cause)))
            }
            None => Ok(new_null_array(&columns::arrow_type(&field.ty), batch.num_rows())),
        };
        let arrays = sources.iter().zip(&fields).map(column).collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(
            schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
        )
        .sql()
    })))
}

fn convert(decoding: &Decoding, array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
    let array =
        cast_with_options(array, &columns::arrow_type(from), &CastOptions { safe: false, ..CastOptions::default() })
            .sql()?;
    // Reading a float gives every NaN the one form that sorts last.
    if from == to && !to.is_float() {
        return Ok(array);
    }
    let values = (0..array.len()).map(|row| fit(decoding, columns::value(&array, row), from, to));
    columns::array(values.collect::<Result<_>>()?, to)
}

/// Casts a value if that loses nothing.
fn fit<'v>(decoding: &Decoding, value: Value<'v>, from: &Type, to: &Type) -> Result<Value<'v>> {
    let env = &decoding.env;
    match (value, from, to) {
        (value, ..) if value.is_null() || from == to => Ok(value),
        (Value::Array(elements), Type::Array(from), Type::Array(to)) => elements
            .into_iter()
            .map(|element| fit(decoding, element, from, to))
            .collect::<Result<_>>()
            .map(Value::Array),
        (Value::Row(values), Type::Struct(from), Type::Struct(to)) => {
            let mut row = vec![Value::Null; to.len()];
            for (value, field) in values.into_iter().zip(from) {
                if let Some(place) = decoding.place(to, &field.name)? {
                    row[place] = fit(decoding, value, &field.ty, &to[place].ty)?;
                }
            }
            Ok(Value::Row(row))
        }
        (Value::Text(text), ..) => {
            shape::parse(&text, to, decoding.read.schema.is_none() && decoding.read.hints.is_empty(), env)
        }
        (value, ..) if !cast::is_allowed(from, to, Context::Assignment) => {
            bail!(DatatypeMismatch, "the {from} {} is not a {to}", text::to_string(&value, from, env))
        }
        (value, ..) => {
            let cast = cast::apply(value.clone(), from, to, Context::Assignment, env)?;
            let widens = to.is_string() || cast::is_allowed(from, to, Context::Implicit);
            if !widens && cast::apply(cast.clone(), to, from, Context::Explicit, env).ok().as_ref() != Some(&value) {
                bail!(DatatypeMismatch, "{} does not fit the type {to}", text::to_string(&value, from, env));
            }
            Ok(cast)
        }
    }
}
