//! Users and grants.

use lakewire_catalog::{Body, Change, Grant, Id, Kind, Object, Privilege, Right, User, Verifier};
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
    "CREATE CATALOG",
    "CREATE FUNCTION",
    "EXECUTE",
    "MANAGE",
    "READ FILES",
    "READ VOLUME",
    "REFERENCES",
    "TEMP",
    "TEMPORARY",
    "TRIGGER",
    "WRITE FILES",
    "WRITE VOLUME",
];

fn verifier(password: &Option<String>) -> Result<Option<Verifier>> {
    if password.as_deref() == Some("") {
        bail!(InvalidParameterValue, "a password cannot be empty");
    }
    Ok(password.as_deref().map(Verifier::new))
}

fn means_everyone(name: &str) -> bool {
    matches!(name, "public" | "account users")
}

impl Binder<'_> {
    pub(in crate::bind) fn create_user(
        &mut self,
        name: &Ident,
        password: &Option<String>,
        superuser: bool,
        can_login: bool,
    ) -> Result<Command> {
        if means_everyone(&name.name) || name.name.starts_with("pg_") {
            return Err(error!(ReservedName, "the user name \"{}\" is reserved", name.name).at(name.position));
        }
        self.claim(Id::SERVER, Kind::User, &name.name, CreateMode::Create)?;
        let user = User { superuser, can_login, verifier: verifier(password)? };
        let mut object = self.new_object(Id::SERVER, &name.name, &None, Body::User(user))?;
        object.owner = object.id;
        steps("CREATE ROLE", vec![put(object)])
    }

    pub(in crate::bind) fn set_password(&mut self, name: &Ident, password: &Option<String>) -> Result<Command> {
        let mut object = self.root.object(self.user(name)?)?.clone();
        if object.id != self.text.user {
            self.need(Right::Superuser("change another user's password"));
        }
        self.lock(object.id, LockMode::Exclusive);
        if let Body::User(user) = &mut object.body {
            user.verifier = verifier(password)?;
        }
        steps("ALTER ROLE", vec![put(object)])
    }

    pub(in crate::bind) fn set_owner(&mut self, kind: ast::ObjectKind, name: &Name, owner: &Ident) -> Result<Command> {
        let (kind, owner) = (kind_of(kind), self.user(owner)?);
        let object = self.resolve(kind, name)?;
        self.manage(object);
        if kind != Kind::Table || object.relation().is_none() {
            self.expect_kind(object, kind)?;
        }
        // A view or a refresh runs as its owner, so giving one away would borrow the new owner's rights.
        if !self.root.roles_of(self.text.user).contains(&owner) {
            self.need(Right::Superuser("give an object to a role that one is not a member of"));
        }
        let indexes = self.root.dependents(object.id).filter(|dependent| dependent.kind() == Kind::Index);
        let parts =
            std::iter::once(object).chain(self.root.flows(object.id)).chain(self.root.states(object.id)).chain(indexes);
        steps(format!("ALTER {}", kind.keyword()), parts.map(|part| put(Object { owner, ..part.clone() })).collect())
    }

    pub(in crate::bind) fn grant(&mut self, grant: &ast::Grant, granting: bool) -> Result<Command> {
        let ast::Grant { privileges, kind, objects, all_tables, principals } = grant;
        let principals = principals.iter().map(|name| self.principal(name)).collect::<Result<Vec<_>>>()?;
        let (mut targets, mut changes) = (Vec::new(), Vec::new());
        for name in objects {
            let object = self.resolve(kind_of(*kind), name)?;
            if kind_of(*kind) != Kind::Table {
                self.expect_kind(object, kind_of(*kind))?;
            }
            match all_tables {
                true => targets.extend(
                    self.root
                        .children(object.id)
                        .filter(|child| child.relation().is_some() && child.kind() != Kind::Sink),
                ),
                false => targets.push(object),
            }
        }
        for object in targets {
            self.need(Right::Manage(object.id));
            self.lock(object.id, LockMode::Shared);
            for name in privileges {
                let privilege = privilege(name, object.kind())?;
                for principal in &principals {
                    let grant = Grant { object: object.id, principal: *principal, privilege };
                    changes.push((grant, object.kind()));
                }
            }
        }
        if granting {
            return steps("GRANT", changes.into_iter().map(|(grant, _)| Step::Change(Change::Grant(grant))).collect());
        }
        steps("REVOKE", self.revocation(&changes).into_iter().map(Step::Change).collect())
    }

    /// Takes back all that each privilege stands for. A broader one that includes it is narrowed to the rest.
    fn revocation(&self, revoked: &[(Grant, Kind)]) -> Vec<Change> {
        let mut changes = Vec::new();
        for (Grant { object, principal, .. }, kind) in revoked {
            let own = |grant: &&Grant| (grant.object, grant.principal) == (*object, *principal);
            let touches = |privilege: Privilege| {
                revoked
                    .iter()
                    .map(|(grant, _)| grant)
                    .filter(own)
                    .any(|gone| gone.privilege.covers(privilege) || privilege.covers(gone.privilege))
            };
            for held in self.root.grants_on(*object).filter(own).filter(|held| touches(held.privilege)) {
                changes.push(Change::Revoke(*held));
                let rest = Privilege::EVERY
                    .into_iter()
                    .filter(|part| held.privilege.covers(*part) && part.applies_to(*kind) && !touches(*part));
                changes.extend(rest.map(|privilege| Change::Grant(Grant { privilege, ..*held })));
            }
        }
        changes
    }

    pub(in crate::bind) fn membership(
        &mut self,
        granting: bool,
        roles: &[Ident],
        members: &[Ident],
    ) -> Result<Command> {
        self.need(Right::Superuser("grant a role"));
        let mut changes = Vec::new();
        for (role, member) in roles.iter().flat_map(|role| members.iter().map(move |member| (role, member))) {
            let (object, principal) = (self.user(role)?, self.user(member)?);
            if granting && self.root.roles_of(object).contains(&principal) {
                bail!(InvalidGrantOperation, "role \"{}\" is a member of role \"{}\"", role.name, member.name);
            }
            let grant = Grant { object, principal, privilege: Privilege::Member };
            changes.push(Step::Change(if granting { Change::Grant(grant) } else { Change::Revoke(grant) }));
        }
        steps(if granting { "GRANT ROLE" } else { "REVOKE ROLE" }, changes)
    }

    fn principal(&mut self, name: &Ident) -> Result<Id> {
        if means_everyone(&name.name) { Ok(Id::PUBLIC) } else { self.user(name) }
    }

    fn user(&mut self, name: &Ident) -> Result<Id> {
        let user = self.resolve(Kind::User, &Name(vec![name.clone()]))?.id;
        self.lock(user, LockMode::Shared);
        Ok(user)
    }
}

fn privilege(name: &str, kind: Kind) -> Result<Privilege> {
    let privilege = match (name, kind) {
        ("USAGE" | "CONNECT", Kind::Catalog) => Privilege::UseCatalog,
        ("USAGE", _) => Privilege::UseSchema,
        _ if UNSUPPORTED.contains(&name) => return Err(Error::unsupported(format!("the privilege {name}"))),
        _ => Privilege::named(name).ok_or_else(|| error!(SyntaxError, "unrecognized privilege type \"{name}\""))?,
    };
    if !privilege.applies_to(kind) {
        bail!(InvalidGrantOperation, "invalid privilege type {name} for {kind}");
    }
    Ok(privilege)
}
