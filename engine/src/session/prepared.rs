//! Prepared statements. Only their description is kept: each run binds anew, and so sees every change and revoke.

use std::sync::Arc;

use bytes::Bytes;
use lakewire_planner::{Column, Parameters};
use lakewire_syntax::ast;
use lakewire_values::{Error, Result, Type, Value, bail, binary, error, text};

use super::state::State;
use super::{Session, Statement, parse};
use crate::Format;

pub struct Prepared {
    /// `None` for an empty query.
    pub statement: Option<Statement>,
    pub parameters: Vec<Type>,
    pub columns: Option<Vec<Column>>,
}

pub(super) fn no_such_statement(name: &str) -> Error {
    match name {
        "" => error!(InvalidSqlStatementName, "unnamed prepared statement does not exist"),
        _ => error!(InvalidSqlStatementName, "prepared statement \"{name}\" does not exist"),
    }
}

impl Session {
    /// An OID of zero leaves a parameter's type to be inferred.
    pub async fn prepare(&self, name: String, sql: String, parameter_oids: Vec<u32>) -> Result<()> {
        self.run(move |state| {
            let prepared = state.describe(&sql, &parameter_oids)?;
            if !name.is_empty() && state.prepared.contains_key(&name) {
                bail!(DuplicatePreparedStatement, "prepared statement \"{name}\" already exists");
            }
            state.prepared.insert(name, Arc::new(prepared));
            Ok(())
        })
        .await
    }

    pub fn prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        self.state.lock().prepared.get(name).cloned().ok_or_else(|| no_such_statement(name))
    }

    pub fn close_prepared(&self, name: &str) {
        self.state.lock().prepared.remove(name);
    }

    pub fn decode_parameters(&self, prepared: &Prepared, given: &[(Format, Option<Bytes>)]) -> Result<Parameters> {
        let state = self.state.lock();
        if given.len() != prepared.parameters.len() {
            bail!(
                ProtocolViolation,
                "bind message supplies {} parameters, but prepared statement requires {}",
                given.len(),
                prepared.parameters.len()
            );
        }
        prepared.statement.iter().try_for_each(|statement| state.expect_usable(&statement.parsed.statement))?;
        let env = state.env()?;
        let decode = |(number, ((format, bytes), ty)): (usize, (&(Format, Option<Bytes>), &Type))| {
            let (value, ty) = match (bytes, format) {
                (None, _) => (Ok(Value::Null), ty.clone()),
                (Some(bytes), Format::Binary) => (binary::read(bytes, ty, &env), ty.clone()),
                (Some(bytes), Format::Text) => {
                    let text = text::from_utf8(bytes)?;
                    let ty = ty.element().map_or(ty.clone(), |element| {
                        lakewire_values::array::with_depth(
                            element.innermost().clone(),
                            text::array_dimensions(text).max(1),
                        )
                    });
                    (text::parse(text, &ty, &env), ty)
                }
            };
            Ok((ty, value.map_err(|error| error.with_context(format!("parameter ${number}")))?.into_owned()))
        };
        (1..).zip(given.iter().zip(&prepared.parameters)).map(decode).collect::<Result<_>>().map(Parameters::Values)
    }
}

impl State {
    fn describe(&mut self, sql: &str, oids: &[u32]) -> Result<Prepared> {
        let mut statements = parse(sql)?;
        if statements.len() > 1 {
            bail!(SyntaxError, "cannot insert multiple commands into a prepared statement");
        }
        let declared = |oid: &u32| {
            if *oid == 0 {
                Ok(Type::Unknown)
            } else {
                Type::from_oid(*oid)
                    .ok_or_else(|| Error::unsupported(format!("a parameter of the type with OID {oid}")))
            }
        };
        let mut parameters = oids.iter().map(declared).collect::<Result<Vec<_>>>()?;
        let (statement, mut columns) = (statements.pop(), None);
        if let Some(Statement { parsed, .. }) = &statement {
            self.expect_usable(&parsed.statement)?;
            if let ast::Statement::Show { name } = &parsed.statement {
                columns = Some(self.show(name.as_deref())?.0);
            } else if parsed.parameters > 0 || may_return_rows(&parsed.statement) {
                self.open();
                let (cancel, env) = (self.new_cancel(), self.env()?);
                let (bound, _) = self.bind(&parsed.statement, Parameters::Types(parameters), &cancel, &env)?;
                bound.check(&*self.transaction().grants()?)?;
                (columns, parameters) = (bound.columns().map(<[_]>::to_vec), bound.parameters);
            }
        }
        Ok(Prepared { statement, parameters, columns })
    }
}

fn may_return_rows(statement: &ast::Statement) -> bool {
    use ast::Statement::*;
    matches!(
        statement,
        Query(_)
            | Explain { .. }
            | Insert(_)
            | Update(_)
            | Delete(_)
            | ShowObjects { .. }
            | ShowProperties { .. }
            | Describe { .. }
    )
}
