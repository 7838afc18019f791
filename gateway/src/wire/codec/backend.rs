//! The messages that the server sends.

use bytes::BufMut;
use lakewire_engine::{Batch, Column, Format, Status};
use lakewire_values::{Error, Notice, Result, Severity, Type, bail, error};

use super::{CancelKey, LARGE_MESSAGE_BYTES, PROTOCOL_VERSION};

/// The most memory that an emptied buffer keeps.
const KEPT_BYTES: usize = 1 << 20;

/// The messages that have no body, by their type byte.
#[repr(u8)]
pub enum Signal {
    ParseComplete = b'1',
    BindComplete = b'2',
    CloseComplete = b'3',
    NoData = b'n',
    PortalSuspended = b's',
    EmptyQuery = b'I',
    CopyDone = b'c',
}

pub enum Authentication<'a> {
    Ok,
    Sasl { mechanism: &'a str },
    SaslContinue(&'a str),
    SaslFinal(&'a str),
}

/// Messages waiting to be sent.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    sent: usize,
}

impl Output {
    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.bytes.len() {
            self.sent = 0;
            self.bytes.clear();
            self.bytes.shrink_to(KEPT_BYTES);
        }
    }

    /// The lone byte that answers a request for encryption.
    pub fn encryption_answer(&mut self, accepted: bool) {
        self.bytes.push(if accepted { b'S' } else { b'N' });
    }

    pub fn negotiate_protocol_version(&mut self, unknown_options: &[String]) {
        self.message(b'v', |out| {
            out.put_u32(PROTOCOL_VERSION);
            out.put_u32(unknown_options.len() as u32);
            unknown_options.iter().for_each(|option| put_string(out, option));
        });
    }

    pub fn authentication(&mut self, step: Authentication) {
        self.message(b'R', |out| match step {
            Authentication::Ok => out.put_u32(0),
            Authentication::Sasl { mechanism } => {
                out.put_u32(10);
                put_string(out, mechanism);
                out.put_u8(0);
            }
            Authentication::SaslContinue(data) => {
                out.put_u32(11);
                out.put_slice(data.as_bytes());
            }
            Authentication::SaslFinal(data) => {
                out.put_u32(12);
                out.put_slice(data.as_bytes());
            }
        });
    }

    pub fn backend_key_data(&mut self, key: CancelKey) {
        self.message(b'K', |out| {
            out.put_i32(key.session);
            out.put_u32(key.secret);
        });
    }

    pub fn parameter_status(&mut self, name: &str, value: &str) {
        self.message(b'S', |out| {
            put_string(out, name);
            put_string(out, value);
        });
    }

    pub fn ready_for_query(&mut self, status: Status) {
        self.message(b'Z', |out| match status {
            Status::Idle => out.put_u8(b'I'),
            Status::InTransaction => out.put_u8(b'T'),
            Status::Failed => out.put_u8(b'E'),
        });
    }

    pub fn signal(&mut self, signal: Signal) {
        self.message(signal as u8, |_| {});
    }

    pub fn command_complete(&mut self, tag: &str) {
        self.message(b'C', |out| put_string(out, tag));
    }

    pub fn parameter_description(&mut self, parameters: &[Type]) -> Result<()> {
        let count = count(parameters.len(), "parameters")?;
        self.message(b't', |out| {
            out.put_u16(count);
            parameters.iter().for_each(|ty| out.put_u32(ty.oid()));
        });
        Ok(())
    }

    pub fn row_description(&mut self, columns: &[Column], formats: &[Format]) -> Result<()> {
        let count = count(columns.len(), "columns")?;
        self.message(b'T', |out| {
            out.put_u16(count);
            for (column, &format) in columns.iter().zip(formats) {
                let (table, number) = column.origin.unwrap_or_default();
                put_string(out, &column.name);
                out.put_u32(table);
                out.put_i16(number);
                out.put_u32(column.ty.oid());
                out.put_i16(column.ty.size());
                out.put_i32(column.ty.modifier());
                out.put_u16(format_code(format).into());
            }
        });
        Ok(())
    }

    /// Moves up to `limit` rows here, and returns how many.
    pub fn data_rows(&mut self, rows: &mut DataRows, limit: usize) -> usize {
        let count = rows.remaining().min(limit);
        self.bytes.put_slice(&rows.bytes[rows.offsets[rows.taken]..rows.offsets[rows.taken + count]]);
        rows.taken += count;
        count
    }

    pub fn copy_in_response(&mut self, format: Format, columns: usize) -> Result<()> {
        self.copy_response(b'G', format, columns)
    }

    pub fn copy_out_response(&mut self, format: Format, columns: usize) -> Result<()> {
        self.copy_response(b'H', format, columns)
    }

    fn copy_response(&mut self, kind: u8, format: Format, columns: usize) -> Result<()> {
        let count = count(columns, "columns")?;
        self.message(kind, |out| {
            out.put_u8(format_code(format));
            out.put_u16(count);
            (0..count).for_each(|_| out.put_u16(format_code(format).into()));
        });
        Ok(())
    }

    pub fn copy_data(&mut self, data: &[u8]) -> Result<()> {
        check_row_size(data.len())?;
        self.message(b'd', |out| out.put_slice(data));
        Ok(())
    }

    pub fn notice(&mut self, notice: &Notice) {
        let severity = match notice.severity {
            Severity::Notice => "NOTICE",
            Severity::Warning => "WARNING",
        };
        self.report(b'N', severity, &notice.report);
    }

    pub fn error(&mut self, error: &Error) {
        self.report(b'E', "ERROR", error);
    }

    pub fn fatal(&mut self, error: &Error) {
        self.report(b'E', "FATAL", error);
    }

    fn report(&mut self, kind: u8, severity: &str, report: &Error) {
        let position = report.position().map(|position| position.to_string());
        let fields = [
            (b'S', Some(severity)),
            (b'V', Some(severity)),
            (b'C', Some(report.state().code())),
            (b'M', Some(report.message())),
            (b'D', report.detail()),
            (b'H', report.hint()),
            (b'P', position.as_deref()),
            (b'W', report.context()),
            (b'R', report.routine()),
        ];
        self.message(kind, |out| {
            for (code, text) in fields {
                if let Some(text) = text {
                    out.put_u8(code);
                    put_string(out, text);
                }
            }
            out.put_u8(0);
        });
    }

    fn message(&mut self, kind: u8, body: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.put_u8(kind);
        let length = Length::reserve(&mut self.bytes);
        body(&mut self.bytes);
        length.fill_inclusive(&mut self.bytes);
    }
}

/// A batch encoded as DataRow messages, which [`Output::data_rows`] takes from the front.
pub struct DataRows {
    bytes: Vec<u8>,
    /// Where each row starts, and where the last one ends.
    offsets: Vec<usize>,
    taken: usize,
}

impl DataRows {
    pub fn empty() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0], taken: 0 }
    }

    pub fn encode(batch: &Batch, formats: &[Format]) -> Result<Self> {
        let count = count(formats.len(), "columns")?;
        let mut cells = batch.cells();
        let mut rows = Self::empty();
        rows.offsets.reserve(batch.rows());
        let out = &mut rows.bytes;
        for row in 0..batch.rows() {
            out.put_u8(b'D');
            let row_length = Length::reserve(out);
            out.put_u16(count);
            for (column, &format) in formats.iter().enumerate() {
                let value_length = Length::reserve(out);
                if cells.write(row, column, format, out)? {
                    value_length.fill_exclusive(out);
                }
            }
            check_row_size(out.len() - row_length.offset)?;
            row_length.fill_inclusive(out);
            rows.offsets.push(out.len());
        }
        Ok(rows)
    }

    pub fn skip(&mut self, limit: usize) -> usize {
        let count = self.remaining().min(limit);
        self.taken += count;
        count
    }

    pub fn remaining(&self) -> usize {
        self.offsets.len() - 1 - self.taken
    }
}

/// The place of a length that is known only once what follows is written. Left unfilled it is -1, which means NULL.
struct Length {
    offset: usize,
}

impl Length {
    fn reserve(out: &mut Vec<u8>) -> Self {
        let offset = out.len();
        out.extend_from_slice(&(-1_i32).to_be_bytes());
        Self { offset }
    }

    /// A message's length counts its own four bytes.
    fn fill_inclusive(self, out: &mut [u8]) {
        let length = out.len() - self.offset;
        self.fill(out, length);
    }

    /// A value's length does not.
    fn fill_exclusive(self, out: &mut [u8]) {
        let length = out.len() - self.offset - 4;
        self.fill(out, length);
    }

    fn fill(self, out: &mut [u8], length: usize) {
        out[self.offset..][..4].copy_from_slice(&(length as u32).to_be_bytes());
    }
}

/// A zero byte, say in a message that quotes a file, would end the string early and garble the fields after it.
fn put_string(out: &mut Vec<u8>, text: &str) {
    if text.contains('\0') {
        out.put_slice(text.replace('\0', "\u{fffd}").as_bytes());
    } else {
        out.put_slice(text.as_bytes());
    }
    out.put_u8(0);
}

fn format_code(format: Format) -> u8 {
    match format {
        Format::Text => 0,
        Format::Binary => 1,
    }
}

fn count(count: usize, what: &str) -> Result<u16> {
    u16::try_from(count).map_err(|_| error!(ProgramLimitExceeded, "{count} {what} are too many to send"))
}

fn check_row_size(bytes: usize) -> Result<()> {
    if bytes > LARGE_MESSAGE_BYTES {
        bail!(ProgramLimitExceeded, "a row of {bytes} bytes is too large to send");
    }
    Ok(())
}
