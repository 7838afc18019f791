//! Unity Catalog's privilege model, and the one check of it.

use std::fmt;

use lakewire_values::text::quote_ident;
use lakewire_values::{Result, error};
use serde::{Deserialize, Serialize};

use crate::{Body, Id, Kind, Object, Root};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    UseCatalog,
    UseSchema,
    CreateSchema,
    CreateTable,
    CreateMaterializedView,
    CreateVolume,
    Select,
    Modify,
    Refresh,
    Insert,
    Update,
    Delete,
    Truncate,
    /// PostgreSQL's, for whatever can be created in a catalog or a schema.
    Create,
    /// Stands for every other, including those added later.
    All,
    /// Held on a role, by its members.
    Member,
}

impl Privilege {
    pub const EVERY: [Privilege; 15] = [
        Self::UseCatalog,
        Self::UseSchema,
        Self::CreateSchema,
        Self::CreateTable,
        Self::CreateMaterializedView,
        Self::CreateVolume,
        Self::Select,
        Self::Modify,
        Self::Refresh,
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Truncate,
        Self::Create,
        Self::All,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::EVERY.into_iter().find(|privilege| privilege.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::UseCatalog => "USE CATALOG",
            Self::UseSchema => "USE SCHEMA",
            Self::CreateSchema => "CREATE SCHEMA",
            Self::CreateTable => "CREATE TABLE",
            Self::CreateMaterializedView => "CREATE MATERIALIZED VIEW",
            Self::CreateVolume => "CREATE VOLUME",
            Self::Select => "SELECT",
            Self::Modify => "MODIFY",
            Self::Refresh => "REFRESH",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Truncate => "TRUNCATE",
            Self::Create => "CREATE",
            Self::All => "ALL PRIVILEGES",
            Self::Member => "MEMBER",
        }
    }

    /// Whether it can be granted on this kind of object. A catalog or a schema passes it down to its children.
    pub fn applies_to(self, kind: Kind) -> bool {
        let container = matches!(kind, Kind::Catalog | Kind::Schema);
        match self {
            Self::UseCatalog | Self::CreateSchema => kind == Kind::Catalog,
            Self::UseSchema | Self::CreateTable | Self::CreateMaterializedView | Self::CreateVolume | Self::Create => {
                container
            }
            Self::Select | Self::Insert | Self::Update | Self::Delete | Self::Truncate | Self::All => {
                container
                    || kind.is_dataset() && (kind != Kind::Sink || self == Self::All)
                    || matches!(kind, Kind::Table | Kind::View)
            }
            Self::Modify => container || matches!(kind, Kind::Table | Kind::StreamingTable),
            Self::Refresh => container || kind.is_dataset(),
            Self::Member => kind == Kind::User,
        }
    }

    /// Whether holding this one is holding the other.
    pub fn covers(self, other: Self) -> bool {
        match self {
            Self::All => true,
            Self::Modify => matches!(other, Self::Modify | Self::Insert | Self::Update | Self::Delete | Self::Truncate),
            Self::Create => matches!(
                other,
                Self::Create
                    | Self::CreateSchema
                    | Self::CreateTable
                    | Self::CreateMaterializedView
                    | Self::CreateVolume
            ),
            _ => self == other,
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub object: Id,
    pub principal: Id,
    pub privilege: Privilege,
}

/// Something that a statement does, and who does it: inside a view, that is the view's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub user: Id,
    pub right: Right,
}

/// Any right on an object also takes USE CATALOG and USE SCHEMA on what contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Privilege(Id, Privilege),
    /// To alter, drop or grant: owning the object or one that contains it.
    Manage(Id),
    /// To describe: any privilege at all.
    See(Id),
    /// With what it is needed for, as in "permission denied to read files".
    Superuser(&'static str),
}

impl Root {
    pub fn check(&self, Need { user, right }: Need) -> Result<()> {
        if self.is_superuser(user) {
            return Ok(());
        }
        let id = match right {
            Right::Superuser(action) => {
                let denied = error!(InsufficientPrivilege, "permission denied to {action}");
                return Err(denied.with_detail(format!("Only a superuser may {action}.")));
            }
            Right::Privilege(id, _) | Right::Manage(id) | Right::See(id) => id,
        };
        let object = self.object(id)?;
        let containers: Vec<&Object> = self.lineage(id).skip(1).collect();
        // A temporary schema is its session's own, whatever catalog it stands in.
        for container in containers.into_iter().rev().filter(|_| !self.is_temporary(id)) {
            match container.kind() {
                Kind::Catalog => self.require(user, container, Privilege::UseCatalog)?,
                Kind::Schema => self.require(user, container, Privilege::UseSchema)?,
                _ => {}
            }
        }
        match right {
            Right::Privilege(_, privilege) => self.require(user, object, privilege),
            Right::See(_) if self.can_see(user, object) => Ok(()),
            Right::See(_) => self.require(user, object, least_privilege(object.kind())),
            _ if self.manages(user, id) => Ok(()),
            _ => Err(error!(InsufficientPrivilege, "must be owner of {} {}", object.kind(), self.full_name(id))),
        }
    }

    pub fn allows(&self, need: Need) -> bool {
        self.check(need).is_ok()
    }

    pub fn is_superuser(&self, user: Id) -> bool {
        self.get(user).is_some_and(|object| matches!(&object.body, Body::User(user) if user.superuser))
    }

    fn manages(&self, user: Id, id: Id) -> bool {
        let roles = self.roles_of(user);
        self.lineage(id).any(|object| roles.contains(&object.owner))
    }

    fn can_see(&self, user: Id, object: &Object) -> bool {
        self.manages(user, object.id) || self.is_granted(user, object, |granted| granted.applies_to(object.kind()))
    }

    fn holds(&self, user: Id, object: &Object, privilege: Privilege) -> bool {
        self.roles_of(user).contains(&object.owner)
            || self.is_granted(user, object, |granted| granted.covers(privilege))
    }

    /// Whether the user, or one of their roles, was granted such a privilege on the object or on what contains it.
    fn is_granted(&self, user: Id, object: &Object, suits: impl Fn(Privilege) -> bool) -> bool {
        let roles = self.roles_of(user);
        let grants = self.lineage(object.id).flat_map(|holder| {
            // PostgreSQL's CREATE on a database is for its schemas, and reaches no further.
            self.grants_on(holder.id)
                .filter(move |grant| grant.privilege != Privilege::Create || holder.id == object.id)
        });
        grants
            .into_iter()
            .any(|grant| (grant.principal == Id::PUBLIC || roles.contains(&grant.principal)) && suits(grant.privilege))
    }

    fn require(&self, user: Id, object: &Object, privilege: Privilege) -> Result<()> {
        if self.holds(user, object, privilege) {
            return Ok(());
        }
        let (kind, name) = (object.kind(), self.full_name(object.id));
        let user = quote_ident(&self.object(user)?.name);
        let keyword = if kind == Kind::StreamingTable { Kind::Table.keyword() } else { kind.keyword() };
        let broader =
            if Privilege::Modify.covers(privilege) && privilege != Privilege::Modify { " or MODIFY" } else { "" };
        let denied =
            error!(InsufficientPrivilege, "permission denied for {kind} {name}: {user} lacks {privilege}{broader}");
        Err(denied.with_hint(format!("Its owner can run: GRANT {privilege} ON {keyword} {name} TO {user}")))
    }
}

fn least_privilege(kind: Kind) -> Privilege {
    match kind {
        Kind::Catalog => Privilege::UseCatalog,
        Kind::Schema => Privilege::UseSchema,
        Kind::Sink => Privilege::Refresh,
        _ => Privilege::Select,
    }
}
