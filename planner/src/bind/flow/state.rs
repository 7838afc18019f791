//! The private table in which a flow remembers what it needs from earlier batches.

use lakewire_catalog::{Body, Column, Kind, Namespace, Object, Relation};
use lakewire_values::{Field, Result, error};

use crate::bind::Binder;
use crate::bind::ddl::only_adds_fields;

const NAME: &str = "state";

impl Binder<'_> {
    /// The parent's state, with at least these columns.
    pub(super) fn state_table(&mut self, parent: &Object, fields: Vec<Field>) -> Result<Object> {
        let state = match self.root.child(parent.id, Namespace::Relations, NAME).filter(|_| !self.defining) {
            Some(state) => state.clone(),
            None => {
                let dataset = self.root.lineage(parent.id).find(|object| object.kind().is_dataset());
                let storage_root = match dataset {
                    Some(sink) if sink.kind() == Kind::Sink => self.storage_root_in(sink.parent),
                    _ => dataset.and_then(Object::storage_root).map(String::from),
                };
                let (id, body) = (
                    self.context.host.new_id()?,
                    Body::Relation(Box::new(Relation { storage_root, ..Relation::new(Kind::State) })),
                );
                Object { id, parent: parent.id, name: NAME.into(), owner: parent.owner, comment: None, body }
            }
        };
        let mut relation = state.relation().cloned().unwrap_or_else(|| Relation::new(Kind::State));
        for Field { name, ty } in fields {
            match relation.position(&name).map(|place| &mut relation.columns[place]) {
                Some(column) if only_adds_fields(&column.ty, &ty) => column.ty = ty,
                Some(column) => {
                    return Err(error!(
                        DatatypeMismatch,
                        "the flow's state holds \"{name}\" as {}, and would now get {ty}", column.ty
                    )
                    .with_hint("Start over with REFRESH … FULL."));
                }
                None => {
                    relation.last_column += 1;
                    relation.columns.push(Column {
                        id: relation.last_column,
                        name,
                        ty,
                        not_null: false,
                        default: None,
                        comment: None,
                    });
                }
            }
        }
        Ok(state.with_relation(relation))
    }
}
