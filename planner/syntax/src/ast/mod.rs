//! The syntax tree.

mod access;
mod expr;
mod flow;
mod pipeline;
mod query;
mod statement;

use std::fmt;

pub use access::*;
pub use expr::*;
pub use flow::*;
pub use pipeline::*;
pub use query::*;
pub use statement::*;

/// A character of the parsed text, counted from 1, for the caret under an error.
pub type Position = Option<usize>;

#[derive(Clone, Debug, PartialEq)]
pub struct Ident {
    /// In lower case unless it was quoted.
    pub name: String,
    pub quoted: bool,
    pub position: Position,
}

/// A dotted name of one part or more.
#[derive(Clone, Debug, PartialEq)]
pub struct Name(pub Vec<Ident>);

impl Name {
    pub fn last(&self) -> &Ident {
        &self.0[self.0.len() - 1]
    }

    pub fn parts(&self) -> Vec<&str> {
        self.0.iter().map(|part| part.name.as_str()).collect()
    }

    pub fn position(&self) -> Position {
        self.0[0].position
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().join("."))
    }
}

/// A piece of syntax that the catalog keeps, with the text exactly as it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored<T> {
    pub tree: T,
    pub text: String,
}
