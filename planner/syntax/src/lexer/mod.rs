//! Text to tokens, by PostgreSQL's rules, with backticks as a second way to quote a name. `databricks` has what differs there.

mod databricks;
mod marks;
mod quoted;

use std::borrow::Cow;

use lakewire_values::{Dialect, Error, Result, error};

use crate::ast::Position;
use crate::checks::Checks;
use crate::keywords::{self, Reservation};
pub use marks::dialect_mark;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word(Reservation),
    /// A name, except where only a string can stand.
    DoubleQuoted,
    Backticked,
    String,
    BitString,
    Number,
    Parameter,
    Operator,
    Punctuation,
    End,
}

#[derive(Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// What the token means: a word in lower case, or a string without its quotes and escapes.
    pub value: Cow<'a, str>,
    /// The token as written, and the byte at which it starts.
    pub text: &'a str,
    pub offset: usize,
    pub position: Position,
    pub dialect: Dialect,
    /// Whether a [`dialect_mark`] comes just before it.
    pub is_marked: bool,
}

impl Token<'_> {
    /// The keyword or symbol that this token is. Literals and quoted names are none, and give "".
    pub fn key(&self) -> &str {
        match self.kind {
            Kind::Word(_) | Kind::Operator | Kind::Punctuation => &self.value,
            _ => "",
        }
    }

    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    /// Whether it can name a column or a table.
    pub fn is_ident(&self) -> bool {
        matches!(self.kind, Kind::Word(Reservation::Free) | Kind::DoubleQuoted | Kind::Backticked)
    }

    /// Whether it can name a function or a type.
    pub fn is_unreserved(&self) -> bool {
        self.is_ident() || self.kind == Kind::Word(Reservation::FunctionOnly)
    }

    /// Whether it can be a name where no keyword is expected.
    pub fn is_label(&self) -> bool {
        matches!(self.kind, Kind::Word(_) | Kind::DoubleQuoted | Kind::Backticked)
    }

    /// Whether it can be a string where no name is expected.
    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::String | Kind::DoubleQuoted)
    }

    pub fn error(&self, problem: &str) -> Error {
        error_near(problem, self.text).at(self.position)
    }
}

fn error_near(problem: &str, text: &str) -> Error {
    match text {
        "" => error!(SyntaxError, "{problem} at end of input"),
        _ => error!(SyntaxError, "{problem} at or near \"{text}\""),
    }
}

/// The tokens of the text, the last being [`Kind::End`].
pub fn tokenize(sql: &str, dialect: Dialect) -> Result<Vec<Token<'_>>> {
    tokenize_with(sql, dialect, Checks::default())
}

pub fn tokenize_with(sql: &str, dialect: Dialect, mut checks: Checks) -> Result<Vec<Token<'_>>> {
    let mut lexer = Lexer { dialect, ..Lexer::new(sql) };
    loop {
        checks.step()?;
        lexer.skip_blanks()?;
        if lexer.eat_mark() {
            continue;
        }
        lexer.start = lexer.cursor;
        if lexer.rest().is_empty() {
            lexer.push_text(Kind::End);
            return Ok(lexer.tokens);
        }
        if lexer.dialect == Dialect::Postgres || !lexer.databricks_token()? {
            lexer.token()?;
        }
        lexer.end_marks();
        lexer.follow_setting();
    }
}

/// Splits a setting's list of names. These are not tokens: `$user` and `my-schema` need no quotes here.
pub fn split_identifiers(list: &str) -> Result<Vec<String>> {
    let invalid = || error!(InvalidParameterValue, "invalid list syntax: \"{list}\"");
    let mut lexer = Lexer::new(list.trim_ascii());
    let mut names = Vec::new();
    while !lexer.rest().is_empty() {
        if !names.is_empty() && !lexer.eat(",") {
            return Err(invalid());
        }
        lexer.take_while(is_space);
        names.push(match lexer.byte(0) {
            quote @ (b'"' | b'`') => lexer.delimited(quote).map_err(|_| invalid())?,
            0 | b',' => return Err(invalid()),
            _ => lexer.take_while(|byte| byte != b',' && !is_space(byte)).to_ascii_lowercase(),
        });
        lexer.take_while(is_space);
    }
    Ok(names)
}

struct Lexer<'a> {
    sql: &'a str,
    /// The first byte of the token being read, and the next byte to read.
    start: usize,
    cursor: usize,
    tokens: Vec<Token<'a>>,
    dialect: Dialect,
    marks: marks::Marks,
}

impl<'a> Lexer<'a> {
    fn new(sql: &'a str) -> Self {
        Self {
            sql,
            start: 0,
            cursor: 0,
            tokens: Vec::new(),
            dialect: Dialect::Postgres,
            marks: marks::Marks::default(),
        }
    }

    fn token(&mut self) -> Result<()> {
        match (self.byte(0).to_ascii_lowercase(), self.byte(1), self.byte(2)) {
            (b'\'', ..) => self.string(Kind::String)?,
            (b'"', ..) => self.quoted_name(Kind::DoubleQuoted)?,
            (b'`', ..) => self.quoted_name(Kind::Backticked)?,
            (b'e', b'\'', _) => self.escape_string()?,
            (b'u', b'&', b'\'' | b'"') => self.unicode_literal()?,
            (b'b' | b'x', b'\'', _) => {
                self.cursor += 1;
                self.string(Kind::BitString)?;
            }
            // N'text' is short for NCHAR 'text'.
            (b'n', b'\'', _) => {
                self.cursor += 1;
                self.push(Kind::Word(Reservation::Free), "nchar");
            }
            (b'$', b'0'..=b'9', _) => self.parameter()?,
            (b'$', ..) => self.dollar_string()?,
            (b'0'..=b'9', ..) | (b'.', b'0'..=b'9', _) => self.number()?,
            (b':', b':' | b'=', _) | (b'.', b'.', _) => self.punctuation(2),
            (first, ..) if starts_word(first) => self.word(),
            (first, ..) if is_operator(first) => self.operator(),
            _ => self.punctuation(1),
        }
        Ok(())
    }

    fn word(&mut self) {
        let text = self.take_while(continues_word);
        let folded: Cow<str> = if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            text.to_ascii_lowercase().into()
        } else {
            text.into()
        };
        self.push(Kind::Word(keywords::reservation(&folded)), folded);
    }

    fn number(&mut self) -> Result<()> {
        const JUNK: &str = "trailing junk after numeric literal";
        self.digits();
        if !self.rest().starts_with("..") && self.eat(".") {
            self.digits();
        }
        if let (b'e' | b'E', second @ (b'+' | b'-' | b'0'..=b'9')) = (self.byte(0), self.byte(1)) {
            self.cursor += if second.is_ascii_digit() { 1 } else { 2 };
            if self.digits().is_empty() {
                return Err(self.error(JUNK));
            }
        }
        self.reject_suffix(JUNK)?;
        self.push_text(Kind::Number);
        Ok(())
    }

    fn parameter(&mut self) -> Result<()> {
        self.cursor += 1;
        let digits = self.digits();
        self.reject_suffix("trailing junk after parameter")?;
        self.push(Kind::Parameter, digits);
        Ok(())
    }

    fn reject_suffix(&mut self, problem: &str) -> Result<()> {
        if starts_word(self.byte(0)) {
            self.take_while(continues_word);
            return Err(self.error(problem));
        }
        Ok(())
    }

    fn operator(&mut self) {
        while is_operator(self.byte(0)) && !matches!((self.byte(0), self.byte(1)), (b'-', b'-') | (b'/', b'*')) {
            self.cursor += 1;
        }
        // Only an operator with a character that standard SQL lacks may end in a sign, so `1+-2` needs no spaces.
        let run = &self.sql[self.start..self.cursor];
        let exotic = run.bytes().any(|byte| b"~!@#%^&|?".contains(&byte));
        let length = if exotic { run.len() } else { run.trim_end_matches(['+', '-']).len().max(1) };
        self.cursor = self.start + length;
        match &run[..length] {
            "=>" => self.push_text(Kind::Punctuation),
            "!=" => self.push(Kind::Operator, "<>"),
            _ => self.push_text(Kind::Operator),
        }
        for _sign in length..run.len() {
            self.cursor += 1;
            self.push_text(Kind::Operator);
        }
    }

    fn punctuation(&mut self, length: usize) {
        self.cursor += length;
        self.push_text(Kind::Punctuation);
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.skip_spaces_and_line_comments();
            if !self.rest().starts_with("/*") || self.mark_ahead().is_some() {
                return Ok(());
            }
            self.skip_block_comment()?;
        }
    }

    fn skip_spaces_and_line_comments(&mut self) {
        self.take_while(is_space);
        while self.eat("--") {
            self.take_while(|byte| byte != b'\n' && byte != b'\r');
            self.take_while(is_space);
        }
    }

    fn skip_block_comment(&mut self) -> Result<()> {
        let opening = self.cursor;
        let mut depth = 0_usize;
        while self.cursor < self.sql.len() {
            match (self.byte(0), self.byte(1)) {
                (b'/', b'*') => depth += 1,
                (b'*', b'/') => depth -= 1,
                _ => {
                    self.cursor += 1;
                    continue;
                }
            }
            self.cursor += 2;
            if depth == 0 {
                return Ok(());
            }
        }
        self.start = opening;
        Err(self.error("unterminated /* comment"))
    }

    fn rest(&self) -> &'a str {
        &self.sql[self.cursor..]
    }

    /// A byte ahead of the cursor, or 0 past the end.
    fn byte(&self, ahead: usize) -> u8 {
        self.sql.as_bytes().get(self.cursor + ahead).copied().unwrap_or(0)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        if found {
            self.cursor += text.len();
        }
        found
    }

    /// The test must treat all bytes beyond ASCII alike, so that the cursor stops between characters.
    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let from = self.cursor;
        while self.cursor < self.sql.len() && test(self.sql.as_bytes()[self.cursor]) {
            self.cursor += 1;
        }
        &self.sql[from..self.cursor]
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    fn push(&mut self, kind: Kind, value: impl Into<Cow<'a, str>>) {
        let text = &self.sql[self.start..self.cursor];
        self.tokens.push(Token {
            kind,
            value: value.into(),
            text,
            offset: self.start,
            position: self.position(),
            dialect: self.dialect,
            is_marked: std::mem::take(&mut self.marks.is_pending),
        });
        self.start = self.cursor;
    }

    fn push_text(&mut self, kind: Kind) {
        self.push(kind, &self.sql[self.start..self.cursor]);
    }

    /// Counts on from the previous token, which keeps the whole pass linear.
    fn position(&self) -> Position {
        let (offset, position) = self.tokens.last().map_or((0, Some(1)), |token| (token.offset, token.position));
        position.map(|position| position + self.sql[offset..self.start].chars().count())
    }

    /// An error about what has been read of the current token.
    fn error(&self, problem: &str) -> Error {
        error_near(problem, &self.sql[self.start..self.cursor]).at(self.position())
    }
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace()
}

fn starts_word(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80..)
}

fn continues_word(byte: u8) -> bool {
    starts_word(byte) || matches!(byte, b'0'..=b'9' | b'$')
}

fn is_operator(byte: u8) -> bool {
    matches!(
        byte,
        b'+' | b'-' | b'*' | b'/' | b'<' | b'>' | b'=' | b'~' | b'!' | b'@' | b'#' | b'%' | b'^' | b'&' | b'|' | b'?'
    )
}
