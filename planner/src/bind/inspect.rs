//! SHOW, DESCRIBE and USE.

use lakewire_catalog::{Id, Kind, Privilege, Right};
use lakewire_syntax::ast::{Ident, Name, ObjectKind};
use lakewire_values::{Error, Result, Type};

use super::Binder;
use super::names::kind_of;
use crate::{Column, Command, Inspect};

/// Under Databricks' names.
fn inspect(what: Inspect, names: &[&str]) -> Result<Command> {
    let column = |name: &&str| Column::new(*name, if *name == "isTemporary" { Type::Bool } else { Type::Text });
    Ok(Command::Inspect { what, columns: names.iter().map(column).collect() })
}

impl Binder<'_> {
    pub(super) fn show_objects(
        &mut self,
        kind: ObjectKind,
        parent: Option<&Name>,
        pattern: &Option<String>,
    ) -> Result<Command> {
        let kind = kind_of(kind);
        let (kinds, names): (_, &[&str]) = match kind {
            Kind::Catalog => (vec![kind], &["catalog"]),
            Kind::User => (vec![kind], &["name"]),
            Kind::Schema => (vec![kind], &["databaseName"]),
            Kind::Volume => (vec![kind], &["database", "volume_name"]),
            Kind::Sink => (vec![kind], &["database", "sinkName", "format", "target"]),
            Kind::Flow => (vec![kind], &["database", "flowName", "target", "type", "comment"]),
            Kind::View => (vec![kind, Kind::MaterializedView], &["namespace", "viewName", "isTemporary"]),
            Kind::Table => (
                vec![kind, Kind::View, Kind::MaterializedView, Kind::StreamingTable],
                &["database", "tableName", "isTemporary"],
            ),
            _ => (vec![kind], &["database", "tableName", "isTemporary"]),
        };
        let parent = match (kind, parent) {
            (Kind::Catalog | Kind::User, None) => Id::SERVER,
            (Kind::Catalog | Kind::User, Some(_)) => {
                return Err(Error::unsupported(format!("IN on a list of {kind}s")));
            }
            (Kind::Schema, None) => self.current_catalog()?.id,
            (Kind::Schema, Some(name)) => self.resolve(Kind::Catalog, name)?.id,
            (_, None) => self.current_schema()?.id,
            (_, Some(name)) => self.schema(&name.0)?.id,
        };
        if parent != Id::SERVER {
            self.need(Right::See(parent));
        }
        inspect(Inspect::List { parent, kinds, pattern: pattern.clone() }, names)
    }

    pub(super) fn show_properties(&mut self, relation: &Name) -> Result<Command> {
        let id = self.relation(relation)?.id;
        self.need(Right::See(id));
        inspect(Inspect::Properties(id), &["key", "value"])
    }

    pub(super) fn describe(&mut self, kind: ObjectKind, name: &Name, extended: bool) -> Result<Command> {
        const OF_RELATION: &[&str] = &["col_name", "data_type", "comment"];
        if let Some((table, _)) = self.system_table(name)? {
            return inspect(Inspect::DescribeSystem(table), OF_RELATION);
        }
        let (object, names): (_, &[&str]) = match kind_of(kind) {
            kind @ (Kind::Catalog | Kind::Schema) => (self.resolve(kind, name)?, &["info_name", "info_value"]),
            kind @ Kind::Volume => (
                self.resolve(kind, name)?,
                &["name", "catalog", "database", "owner", "storage_location", "volume_type", "comment"],
            ),
            kind @ (Kind::User | Kind::Index | Kind::Flow) => {
                return Err(Error::unsupported(format!("DESCRIBE {}", kind.keyword())));
            }
            _ => (self.relation(name)?, OF_RELATION),
        };
        self.need(Right::See(object.id));
        inspect(Inspect::Describe { object: object.id, extended }, names)
    }

    pub(super) fn use_catalog(&mut self, name: &Ident) -> Result<Command> {
        let catalog = self.catalog(name)?.id;
        self.need(Right::Privilege(catalog, Privilege::UseCatalog));
        Ok(Command::Use { catalog, schema: None })
    }

    pub(super) fn use_schema(&mut self, name: &Name) -> Result<Command> {
        let schema = self.schema(&name.0)?;
        if self.root.is_temporary(schema.id) {
            return Err(Error::unsupported("USE of the temporary schema"));
        }
        self.need(Right::Privilege(schema.id, Privilege::UseSchema));
        Ok(Command::Use { catalog: schema.parent, schema: Some(schema.name.clone()) })
    }
}
