//! Prints a query's result in aligned columns, much as psql does.

use std::fmt;

use tokio_postgres::SimpleQueryMessage;

pub struct Table<'a> {
    names: Vec<&'a str>,
    rows: Vec<Vec<&'a str>>,
}

impl<'a> Table<'a> {
    /// `None` if the statement is not one that returns rows.
    pub fn from_answer(answer: &'a [SimpleQueryMessage]) -> Option<Self> {
        let (mut names, mut rows) = (None, Vec::new());
        for message in answer {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    names = Some(columns.iter().map(|column| column.name()).collect());
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|column| row.get(column).unwrap_or_default()).collect());
                }
                _ => {}
            }
        }
        Some(Self { names: names?, rows })
    }

    fn layout(&self, column: usize) -> Layout {
        let values = || self.rows.iter().map(|row| row[column]);
        Layout {
            width: values().chain([self.names[column]]).map(|text| text.chars().count()).max().unwrap_or(0),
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

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layouts: Vec<_> = (0..self.names.len()).map(|column| self.layout(column)).collect();
        let line = |cells: &[&str]| {
            layouts.iter().zip(cells).map(|(layout, cell)| layout.pad(cell)).collect::<Vec<_>>().join("|")
        };
        let rule: Vec<_> = layouts.iter().map(|layout| "-".repeat(layout.width + 2)).collect();
        writeln!(f, "{}", line(&self.names).trim_end())?;
        writeln!(f, "{}", rule.join("+"))?;
        self.rows.iter().try_for_each(|row| writeln!(f, "{}", line(row).trim_end()))
    }
}
