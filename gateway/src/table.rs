//! Prints a query's result in aligned columns, much as psql does.

use std::fmt;
use std::io::{self, Write};

use lakewire_values::{Error, Result};
use tokio_postgres::SimpleQueryMessage;

/// NULL is the empty text.
#[derive(Clone, Default, PartialEq)]
pub struct Table {
    pub names: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// `None` if the statement is not one that returns rows.
    pub fn from_answer(answer: &[SimpleQueryMessage]) -> Option<Self> {
        let (mut names, mut rows) = (None, Vec::new());
        for message in answer {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    names = Some(columns.iter().map(|column| column.name().to_owned()).collect());
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect());
                }
                _ => {}
            }
        }
        Some(Self { names: names?, rows })
    }

    fn layout(&self, column: usize) -> Layout {
        let values = || self.rows.iter().map(|row| &row[column]);
        Layout {
            width: values().chain([&self.names[column]]).map(|text| text.chars().count()).max().unwrap_or(0),
            // The client library does not pass on the types of a simple query's columns.
            numeric: values().all(|value| value.is_empty() || value.parse::<f64>().is_ok()),
        }
    }
}

struct Layout {
    width: usize,
    numeric: bool,
}

impl Layout {
    fn pad(&self, text: &str) -> String {
        let width = self.width;
        if self.numeric { format!(" {text:>width$} ") } else { format!(" {text:<width$} ") }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layouts: Vec<_> = (0..self.names.len()).map(|column| self.layout(column)).collect();
        let line = |cells: &[String]| {
            layouts.iter().zip(cells).map(|(layout, cell)| layout.pad(cell)).collect::<Vec<_>>().join("|")
        };
        let rule: Vec<_> = layouts.iter().map(|layout| "-".repeat(layout.width + 2)).collect();
        writeln!(f, "{}", line(&self.names).trim_end())?;
        writeln!(f, "{}", rule.join("+"))?;
        self.rows.iter().try_for_each(|row| writeln!(f, "{}", line(row).trim_end()))
    }
}

/// Unlike `println!`, does not panic when the output is piped to a program that stops reading.
pub fn print(line: &str) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(|cause| Error::io("write to stdout", &cause))
}
