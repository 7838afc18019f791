//! Users and grants.

use lakewire_catalog::{Body, Change, Grant, Id, Kind, Need, Privilege, Right, User, Verifier};
use lakewire_syntax::ast::{self, CreateMode, Ident, Name};
use lakewire_values::{Error, Result, bail, error};

use super::{put, steps};
use crate::bind::Binder;
use crate::bind::names::kind_of;
use crate::{Command, LockMode, Step};

/// Privileges of Unity Catalog and PostgreSQL that Lakewire does not have.
const UNSUPPORTED: &[&str] = &[
    "APPLY TAG",
    "BROWSE",
    "CONNECT",
    "CREATE",
    "CREATE CATALOG",
    "CREATE FUNCTION",
    "DELETE",
    "EXECUTE",
    "INSERT",
    "MANAGE",
    "READ FILES",
    "READ VOLUME",
    "REFERENCES",
    "TEMP",
    "TEMPORARY",
    "TRIGGER",
    "TRUNCATE",
    "UPDATE",
    "WRITE FILES",
    "WRITE VOLUME",
];

fn means_everyone(name: &str) -> bool {
    matches!(name, "public" | "account users")
}

impl Binder<'_> {
    pub(in crate::bind) fn create_user(
        &mut self,
        name: &Ident,
        password: &Option<String>,
        superuser: bool,
    ) -> Result<Command> {
        if means_everyone(&name.name) || name.name.starts_with("pg_") {
            return Err(error!(ReservedName, "the user name \"{}\" is reserved", name.name).at(name.position));
        }
        self.claim(Id::SERVER, Kind::User, &name.name, CreateMode::Create)?;
        if password.as_deref() == Some("") {
            bail!(InvalidParameterValue, "a password cannot be empty");
        }
        let user = User { superuser, verifier: password.as_deref().map(Verifier::new) };
        let mut object = self.new_object(Id::SERVER, &name.name, &None, Body::User(user))?;
        object.owner = object.id;
        steps("CREATE ROLE", vec![put(object)])
    }

    pub(in crate::bind) fn grant(&mut self, grant: &ast::Grant, granting: bool) -> Result<Command> {
        let ast::Grant { privileges, kind, objects, principals } = grant;
        let principals = principals.iter().map(|name| self.principal(name)).collect::<Result<Vec<_>>>()?;
        let mut changes = Vec::new();
        for name in objects {
            let object = self.resolve(kind_of(*kind), name)?;
            if kind_of(*kind) != Kind::Table {
                self.expect_kind(object, kind_of(*kind))?;
            }
            self.root.check(Need { user: self.text.user, right: Right::Manage(object.id) })?;
            self.need(Right::Manage(object.id));
            self.lock(object.id, LockMode::Shared);
            for name in privileges {
                let privilege = privilege(name, object.kind())?;
                // Revoking ALL PRIVILEGES also takes back each that it stands for.
                let meant = Privilege::EVERY
                    .into_iter()
                    .filter(|each| *each == privilege || !granting && privilege == Privilege::All);
                for privilege in meant {
                    changes.extend(principals.iter().map(|principal| Grant {
                        object: object.id,
                        principal: *principal,
                        privilege,
                    }));
                }
            }
        }
        let step = |grant| Step::Change(if granting { Change::Grant(grant) } else { Change::Revoke(grant) });
        steps(if granting { "GRANT" } else { "REVOKE" }, changes.into_iter().map(step).collect())
    }

    fn principal(&mut self, name: &Ident) -> Result<Id> {
        if means_everyone(&name.name) {
            return Ok(Id::PUBLIC);
        }
        let user = self.resolve(Kind::User, &Name(vec![name.clone()]))?.id;
        self.lock(user, LockMode::Shared);
        Ok(user)
    }
}

fn privilege(name: &str, kind: Kind) -> Result<Privilege> {
    let privilege = match (name, kind) {
        ("USAGE", Kind::Catalog) => Privilege::UseCatalog,
        ("USAGE", _) => Privilege::UseSchema,
        _ if UNSUPPORTED.contains(&name) => return Err(Error::unsupported(format!("the privilege {name}"))),
        _ => Privilege::named(name).ok_or_else(|| error!(SyntaxError, "unrecognized privilege type \"{name}\""))?,
    };
    if !privilege.applies_to(kind) {
        bail!(InvalidGrantOperation, "invalid privilege type {name} for {kind}");
    }
    Ok(privilege)
}
