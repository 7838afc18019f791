//! `explode`, `posexplode` and `inline`, which make a row of each element of an array or a map.

use datafusion::logical_expr::Expr;
use lakewire_syntax::ast::{self, Ident};
use lakewire_values::{Error, Field, Result, SqlState, Type, bail};

use crate::bind::expr::expect_plain;
use crate::bind::query::{Item, Open};
use crate::bind::scope::{Clause, Rel, Typed};
use crate::bind::{Binder, plan};

impl Binder<'_> {
    /// As an item of the select list.
    pub(in crate::bind) fn generator_items(&mut self, call: &ast::Call, names: &[Ident]) -> Result<Vec<Item>> {
        if self.frame().clause != Clause::Select {
            return Err(self.frame().clause.refuses("generators", SqlState::FeatureNotSupported));
        }
        if !self.frame().lifted.sets.is_empty() {
            return Err(
                Error::unsupported("a second generator in a select list").with_hint("Use LATERAL VIEW for each.")
            );
        }
        let (list, mut items) =
            self.generated(call, |binder, list| binder.lift("element", list, |lifted| &mut lifted.sets))?;
        if !names.is_empty() && names.len() != items.len() {
            bail!(SyntaxError, "{} of {} gives {} columns, not {}", call.name, list, items.len(), names.len());
        }
        items.iter_mut().zip(names).for_each(|(item, name)| item.name = name.name.clone());
        Ok(items)
    }

    /// As an item of FROM.
    pub(in crate::bind) fn generator_rows(&mut self, call: &ast::Call) -> Result<Rel> {
        let (id, mut lists) = (self.unique_name("element"), Vec::new());
        let (_, items) = self.generated(call, |_, list| plan::column(&lists.push_mut((list, id.clone())).1))?;
        let input = plan::unnest(plan::extend(plan::one_row(), lists)?, &[id], false)?;
        self.close(Open { input, items, streaming: false })
    }

    /// The type of its argument, and its columns. `unnest` gives the column that will hold each element of a list.
    fn generated(
        &mut self,
        call: &ast::Call,
        unnest: impl FnOnce(&mut Self, Expr) -> Expr,
    ) -> Result<(Type, Vec<Item>)> {
        let name = expect_plain(call).map(|()| call.name.last().name.as_str())?;
        let [argument] = &call.args[..] else { bail!(UndefinedFunction, "{name} takes one argument") };
        let source = self.expr(&argument.value)?;
        let (given, spreads) = (source.ty.clone(), matches!(source.ty, Type::Map(..)) || name.starts_with("inline"));
        let mut list = self.map_entries(source);
        let Some(mut element) = list.ty.element().filter(|element| !spreads || element.fields().is_some()).cloned()
        else {
            bail!(DatatypeMismatch, "{name} cannot make rows of {given}");
        };
        if name.starts_with("pos") {
            element = Type::Struct(vec![Field::new("pos", Type::Int4), Field::new("col", element)]);
            list = self.spark_kernel("_numbered", vec![list], element.clone().array());
        }
        if name.ends_with("_outer") {
            list = self.spark_kernel("_padded", vec![list], element.clone().array());
        }
        let item = |name: &str, value| Item { name: name.to_owned(), value, origin: None };
        let (mut value, mut items) = (Typed::new(unnest(self, list.expr), element), Vec::new());
        if name.starts_with("pos") {
            items.push(item("pos", self.field_at(value.clone(), 0)));
            value = self.field_at(value, 1);
        }
        match spreads {
            true => items.extend(self.all_fields(value)?.into_iter().map(|(column, value)| item(&column.name, value))),
            false => items.push(item("col", value)),
        }
        Ok((given, items))
    }
}
