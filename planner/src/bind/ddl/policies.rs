//! Setting row filters and column masks.

use lakewire_catalog::{
    ColumnDefault, ConstraintKind, Kind, Object, Policy, PolicyArgument, Privilege, Relation, Right,
};
use lakewire_syntax::ast::{self, ExprKind, Stored};
use lakewire_values::text::same_name;
use lakewire_values::{Error, Result, error};

use crate::LockMode;
use crate::bind::Binder;
use crate::bind::scope::{Col, find_named};

impl Binder<'_> {
    pub(super) fn set_row_filter(&mut self, relation: &mut Relation, filter: Option<&ast::Policy>) -> Result<()> {
        relation.policies.row_filter = filter.map(|filter| self.policy(relation, filter)).transpose()?;
        Ok(())
    }

    pub(super) fn set_mask(&mut self, relation: &mut Relation, column: &str, mask: Option<&ast::Policy>) -> Result<()> {
        let mask = mask.map(|mask| self.policy(relation, mask)).transpose()?;
        relation.policies.masks.retain(|name, _| !same_name(name, column));
        relation.policies.masks.extend(mask.map(|mask| (column.to_owned(), mask)));
        Ok(())
    }

    fn policy(&mut self, relation: &Relation, ast::Policy { function, arguments }: &ast::Policy) -> Result<Policy> {
        if relation.storage.is_none() {
            return Err(error!(WrongObjectType, "a {} cannot have a row filter or a mask", relation.kind)
                .with_hint("Put the condition in its query."));
        }
        let object = self.resolve(Kind::Function, function)?;
        if self.root.is_temporary(object.id) {
            return Err(Error::unsupported("a temporary function as a row filter or a mask"));
        }
        self.need(Right::Privilege(object.id, Privilege::Execute));
        self.lock(object.id, LockMode::Shared);
        let argument = |Stored { tree, text }: &Stored<ast::Expr>| match &tree.kind {
            // A streaming table gets its columns from its first flow.
            ExprKind::Column(ast::Name(parts)) if let [name] = &parts[..] => {
                match find_named(&relation.columns, name, |column| &column.name)? {
                    Some((_, column)) => Ok(PolicyArgument::Column(column.name.clone())),
                    None if relation.columns.is_empty() => Ok(PolicyArgument::Column(name.name.clone())),
                    None => Err(error!(UndefinedColumn, "column \"{}\" does not exist", name.name).at(name.position)),
                }
            }
            _ => self.stored_constant(&self.written(text)).map(|_| PolicyArgument::Constant(self.written(text))),
        };
        Ok(Policy { function: object.id, arguments: arguments.iter().map(argument).collect::<Result<_>>()? })
    }

    /// Checks the policies against the relation's columns, once it has some. A mask goes with its column.
    pub(super) fn settle_policies(&mut self, table: &Object, relation: &mut Relation) -> Result<()> {
        if relation.columns.is_empty() {
            return Ok(());
        }
        let row: Vec<Col> =
            relation.columns.iter().map(|column| self.new_column(&column.name, column.ty.clone())).collect();
        let column = |name: &str| row.iter().find(|column| same_name(&column.name, name));
        relation.policies.masks.retain(|name, _| column(name).is_some());
        relation.policies.masks.keys().try_for_each(|name| expect_maskable(relation, name))?;
        let masks = relation.policies.masks.iter().map(|(name, mask)| (mask, column(name)));
        for (policy, masked) in relation.policies.row_filter.iter().map(|filter| (filter, None)).chain(masks) {
            if let Some(function) = self.root.get(policy.function) {
                self.policy_arguments(function, policy, masked, &row)?;
                self.expect_acyclic(table, function.definition())
                    .map_err(|error| error.with_detail(format!("Its policy {} reads it.", function.name)))?;
            }
        }
        Ok(())
    }
}

/// Generated columns and checks are computed from true values, which a writer could then read or guess.
fn expect_maskable(relation: &Relation, name: &str) -> Result<()> {
    let Some(masked) = relation.position(name).map(|index| relation.columns[index].id) else { return Ok(()) };
    let generated = relation.columns.iter().filter_map(|column| match &column.default {
        Some(ColumnDefault::Generated(expr)) => Some((expr, format!("the generated column \"{}\"", column.name))),
        _ => None,
    });
    let checks = relation.constraints.iter().filter_map(|constraint| match &constraint.kind {
        ConstraintKind::Check(expr) if expr.columns.len() > 1 => {
            Some((expr, format!("the check \"{}\", which reads other columns too", constraint.name)))
        }
        _ => None,
    });
    match generated.chain(checks).find(|(expr, _)| expr.columns.iter().any(|(_, id)| *id == masked)) {
        Some((_, reader)) => Err(Error::unsupported(format!("a mask on column \"{name}\" together with {reader}"))),
        None => Ok(()),
    }
}
