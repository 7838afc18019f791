//! Expressions.

mod call;
mod databricks;
mod interval;
mod operand;
mod operator;
mod special;
mod window;

use lakewire_values::{Result, Type};

use super::Parser;
use crate::ast::{Argument, Call, Expr, ExprKind, Ident, Name, Position};
use operator::{Grammar, Level};

impl Parser<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        self.expr_above(Level::Lowest, Grammar::Full)
    }

    /// An expression in a place where a keyword such as AND, IN or NOT belongs to what follows.
    pub(super) fn restricted_expr(&mut self) -> Result<Expr> {
        self.expr_above(Level::Lowest, Grammar::Restricted)
    }

    /// An operand, perhaps with a sign or a cast.
    pub(super) fn simple_expr(&mut self) -> Result<Expr> {
        self.expr_above(Level::Sign, Grammar::Restricted)
    }
}

fn plain_call(name: Name, args: Vec<Argument>) -> Box<Call> {
    Box::new(Call {
        name,
        args,
        star: false,
        distinct: false,
        order_by: Vec::new(),
        within_group: Vec::new(),
        filter: None,
        ignore_nulls: false,
        over: None,
    })
}

/// The call that a special form stands for.
fn call_of(function: &str, args: Vec<Expr>, position: Position) -> ExprKind {
    let name = Name(vec![Ident { name: function.to_owned(), quoted: false, position }]);
    ExprKind::Call(plain_call(name, args.into_iter().map(|value| Argument { name: None, value }).collect()))
}

fn cast_of(operand: Expr, ty: Type) -> ExprKind {
    ExprKind::Cast { operand: Box::new(operand), ty, try_cast: false, utf8: false }
}

impl Parser<'_> {
    /// The type of a cast that has just been announced.
    fn cast_target(&mut self, operand: Box<Expr>, try_cast: bool) -> Result<ExprKind> {
        let utf8 = self.at_any(&["string", "binary"]);
        Ok(ExprKind::Cast { operand, ty: self.data_type()?, try_cast, utf8 })
    }
}

fn string_at(text: impl Into<String>, position: Position) -> Expr {
    Expr { kind: ExprKind::String(text.into()), position }
}
