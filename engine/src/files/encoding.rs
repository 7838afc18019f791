//! From a file's bytes to UTF-8 text whose lines end with a line feed.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use lakewire_values::{Error, Result, error};

use super::input::{Input, peek};
use super::{FileSource, InputFile};

const CHUNK_BYTES: usize = 1 << 16;

pub(super) fn named(label: &str) -> Result<&'static Encoding> {
    let labels = [label.to_owned(), label.replace('_', "-"), label.replace(['-', '_'], "")];
    let found = labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| error!(InvalidParameterValue, "option encoding: \"{label}\" is not a known encoding"))
}

impl FileSource {
    /// The encoding is that of a byte order mark, or else the option's, or else is told from the first letter beyond
    /// ASCII. UTF-8 passes as it is, and its reader checks it, so that it can name the line.
    pub(super) fn open_text(self: &Arc<Self>, file: &InputFile) -> Result<Input> {
        let (head, mut input) = peek(self.open(file)?, 4)?;
        let encoding = match (Encoding::for_bom(&head), &head[..]) {
            (_, [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff]) => return Err(Error::unsupported("UTF-32")),
            (Some((encoding, length)), _) => {
                input.read_exact(&mut [0; 3][..length]).map_err(crate::delimited::input_failure)?;
                Some(encoding)
            }
            _ if let Some(label) = &self.read.text.encoding => Some(named(label)?),
            (_, [1..=127, 0, 1..=127, 0]) => Some(UTF_16LE),
            (_, [0, 1..=127, 0, 1..=127]) => Some(UTF_16BE),
            _ => None,
        };
        Ok(match encoding {
            Some(encoding) => transcoded(input, encoding),
            None => Box::new(Undecided {
                input: BufReader::with_capacity(CHUNK_BYTES, input),
                decided: None,
                source: self.clone(),
                file: file.clone(),
            }),
        })
    }
}

/// The head of a text and the text itself, in which a lone carriage return ends a line if no line feed does.
pub(super) fn with_line_feeds(input: Input, head_bytes: usize) -> Result<(bytes::Bytes, Input)> {
    let (head, input) = peek(input, head_bytes)?;
    let first_end = memchr::memchr2(b'\r', b'\n', &head);
    let is_lone =
        |at: usize| head[at] == b'\r' && head.get(at + 1).map_or(head.len() < head_bytes, |next| *next != b'\n');
    let has_few_feeds = || memchr::memchr_iter(b'\n', &head).count() < memchr::memchr_iter(b'\r', &head).count();
    if first_end.is_some_and(is_lone) && has_few_feeds() {
        peek(Box::new(ReturnsAsFeeds(input)), head_bytes)
    } else {
        Ok((head, input))
    }
}

struct ReturnsAsFeeds(Input);

impl Read for ReturnsAsFeeds {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(out)?;
        out[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(length)
    }
}

/// Text that has been ASCII so far.
struct Undecided {
    input: BufReader<Input>,
    decided: Option<Input>,
    source: Arc<FileSource>,
    file: InputFile,
}

impl Read for Undecided {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(decided) = &mut self.decided {
            return decided.read(out);
        }
        let chunk = self.input.fill_buf()?;
        let length = Encoding::ascii_valid_up_to(&chunk[..chunk.len().min(out.len())]);
        if length > 0 || chunk.is_empty() || out.is_empty() {
            return self.input.read(&mut out[..length]).map(|read| read.min(length));
        }
        let rest = std::mem::replace(&mut self.input, BufReader::with_capacity(0, Box::new(io::empty())));
        let (letter, rest) = peek(Box::new(rest), 4).map_err(io::Error::other)?;
        let is_utf8 = letter.utf8_chunks().next().is_some_and(|chunk| !chunk.valid().is_empty());
        if !is_utf8 {
            self.source.remark(
                &self.file,
                "it is not UTF-8, and is read as Windows-1252".into(),
                "If it is another encoding, give the option encoding.",
            );
        }
        self.decided.insert(transcoded(rest, if is_utf8 { UTF_8 } else { WINDOWS_1252 })).read(out)
    }
}

fn transcoded(input: Input, encoding: &'static Encoding) -> Input {
    if encoding == UTF_8 {
        return input;
    }
    let (input, decoder) = (BufReader::with_capacity(CHUNK_BYTES, input), encoding.new_decoder_without_bom_handling());
    Box::new(Transcoder { input, decoder, text: Cursor::default(), outcome: None })
}

/// Unlike the ready-made readers, it fails where they would put U+FFFD.
struct Transcoder {
    input: BufReader<Input>,
    decoder: Decoder,
    text: Cursor<Vec<u8>>,
    /// Whether the input ended well, once it has ended. That is told after the text before it has been read.
    outcome: Option<bool>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            match self.outcome {
                Some(true) => return Ok(0),
                Some(false) => {
                    return Err(io::Error::other(error!(
                        CharacterNotInRepertoire,
                        "the text is not valid {}",
                        self.decoder.encoding().name()
                    )));
                }
                None => {}
            }
            let chunk = self.input.fill_buf()?;
            let (mut text, is_last) = (vec![0; 3 * chunk.len() + 16], chunk.is_empty());
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(chunk, &mut text, is_last);
            self.input.consume(read);
            text.truncate(written);
            self.text = Cursor::new(text);
            self.outcome =
                if matches!(result, DecoderResult::Malformed(..)) { Some(false) } else { is_last.then_some(true) };
        }
        self.text.read(out)
    }
}
