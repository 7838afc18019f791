//! CREATE FUNCTION.

use lakewire_catalog::{Body, Change, Definition, Function, Kind, Object, Parameter};
use lakewire_syntax::ast::{CreateFunction, ParameterDef};
use lakewire_values::cast::{self, Context};
use lakewire_values::{Error, Result, Type, bail, error};

use super::{Slot, notice, put, skip, steps};
use crate::bind::Binder;
use crate::bind::expr::table_of;
use crate::{Command, LockMode, Parameters};

impl Binder<'_> {
    pub(in crate::bind) fn create_function(&mut self, create: &CreateFunction) -> Result<Command> {
        const TAG: &str = "CREATE FUNCTION";
        let CreateFunction { name, mode, temporary, parameters, result, comment, body } = create;
        let (short, mut list) = (&name.last().name, Vec::new());
        let temporary = *temporary || self.names_temporary_schema(&name.0[..name.0.len() - 1]);
        let schema = if temporary {
            self.own_temporary_schema(Kind::Function, name, &mut list)?
        } else {
            self.schema_for(name)?.id
        };
        let old = match self.claim(schema, Kind::Function, short, *mode)? {
            Slot::Taken(skipped) => return skip(TAG, skipped),
            Slot::Free => None,
            Slot::Replacing(old) => Some(old),
        };

        self.defining = true;
        let parameters = self.parameters(parameters)?;
        let (value, _, recorded) = self.routine_body(short, &parameters, &body.tree, self.new_text())?;
        let result = result.clone().map_or_else(|| self.settle(value.clone()).map(|value| value.ty), Ok)?;
        if value.ty != Type::Unknown && !cast::is_allowed(&value.ty, &result, Context::Assignment) {
            return Err(error!(
                InvalidFunctionDefinition,
                "return type mismatch in function declared to return {result}"
            )
            .with_detail(format!("Actual return type is {}.", value.ty)));
        }
        self.cast(value, &result, Context::Assignment)?;
        let definition =
            Definition { text: body.text.clone(), time_zone: self.context.host.setting("TimeZone")?, ..recorded };
        definition.references.iter().for_each(|reference| self.lock(reference.object, LockMode::Shared));
        if !temporary && self.reads_temporary(&definition) {
            return Err(Error::unsupported("a lasting function that uses a temporary object"));
        }

        let body = Body::Function(Function {
            parameters,
            result,
            definition,
            generation: old.map_or(0, |old| old.generation() + 1),
        });
        let object = match old {
            None => self.new_object(schema, short, comment, body)?,
            Some(old) => {
                let object = Object { comment: comment.clone(), body, ..old.clone() };
                self.expect_acyclic(&object, object.definition())?;
                self.expect_dependents_intact(&object)?;
                self.expect_policies_intact(&object)?;
                object
            }
        };
        if !table_of(short).overloads(short).is_empty() {
            list.push(notice(format!(
                "{short} is also a built-in function, so a call of this one must name its schema"
            )));
        }
        list.push(put(object));
        steps(TAG, list)
    }

    fn parameters(&mut self, written: &[ParameterDef]) -> Result<Vec<Parameter>> {
        let mut parameters = Vec::<Parameter>::new();
        for ParameterDef { name, ty, default, comment } in written {
            if parameters.iter().any(|earlier| earlier.name == name.name) {
                bail!(InvalidFunctionDefinition, "parameter name \"{}\" used more than once", name.name);
            }
            if let Some(default) = default {
                self.stored_constant(&self.written(&default.text))
                    .and_then(|value| self.assign(value, &name.name, ty))?;
            } else if parameters.last().is_some_and(|earlier| earlier.default.is_some()) {
                bail!(
                    InvalidFunctionDefinition,
                    "input parameters after one with a default value must also have defaults"
                );
            }
            let default = default.as_ref().map(|default| self.written(&default.text));
            parameters.push(Parameter { name: name.name.clone(), ty: ty.clone(), default, comment: comment.clone() });
        }
        Ok(parameters)
    }

    fn expect_policies_intact(&mut self, function: &Object) -> Result<()> {
        let root = self.root.apply([&Change::put(function.clone())])?;
        let mut binder = Binder::new(crate::Context { root: &root, ..self.context }, Parameters::default());
        root.protected_by(function.id).try_for_each(|table| {
            binder.settle_policies(table, &mut root.relation(table.id)?.clone()).map_err(|cause| {
                error!(
                    DependentObjectsStillExist,
                    "cannot change {} because it protects {}",
                    self.label(function),
                    self.label(table)
                )
                .with_detail(format!("It would break: {cause}."))
            })
        })
    }
}
