//! Users and their privileges.

use lakewire_values::{Result, error};

use crate::ast::{Grant, Ident, ObjectKind, Statement};
use crate::parser::Parser;

#[rustfmt::skip]
const UNSUPPORTED_USER_OPTIONS: &[&str] = &[
    "admin", "bypassrls", "connection limit", "createdb", "createrole", "in group", "in role", "noinherit",
    "replication", "role", "sysid", "unencrypted password", "user", "valid until",
];

/// Options that describe every user.
const DEFAULT_USER_OPTIONS: &[&str] = &["inherit", "nobypassrls", "nocreatedb", "nocreaterole", "noreplication"];

impl Parser<'_> {
    /// CREATE USER, or CREATE ROLE, which by default cannot log in.
    pub(super) fn create_user(&mut self, mut login: bool) -> Result<Statement> {
        let name = self.unreserved()?;
        self.eat("with");
        let (mut password, mut superuser) = (None, None);
        while !self.at_statement_end() {
            self.refuse_after("a user with", UNSUPPORTED_USER_OPTIONS)?;
            let position = self.position();
            let repeated = if self.eat_any(&["password", "encrypted password"]) {
                password.replace(self.string_or_null()?).is_some()
            } else if let Some(chosen) = self.choose(&[("superuser", true), ("nosuperuser", false)]) {
                superuser.replace(chosen).is_some()
            } else if let Some(chosen) = self.choose(&[("login", true), ("nologin", false)]) {
                login = chosen;
                false
            } else {
                self.expect_any(DEFAULT_USER_OPTIONS)?;
                false
            };
            if repeated {
                return Err(error!(SyntaxError, "conflicting or redundant options").at(position));
            }
        }
        Ok(Statement::CreateUser {
            name,
            password: password.flatten(),
            superuser: superuser.unwrap_or(false),
            can_login: login,
        })
    }

    pub(super) fn grant(&mut self) -> Result<Statement> {
        if self.roles_follow("to") {
            return self.role_membership(true, "to");
        }
        let grant = self.privileges_on_objects("GRANT", "to")?;
        self.refuse(&["with grant option", "granted by"])?;
        Ok(Statement::Grant(grant))
    }

    pub(super) fn revoke(&mut self) -> Result<Statement> {
        self.refuse_after("REVOKE", &["grant option for", "admin option for"])?;
        if self.roles_follow("from") {
            return self.role_membership(false, "from");
        }
        let grant = self.privileges_on_objects("REVOKE", "from")?;
        self.refuse(&["granted by"])?;
        // Without grant options, no grant depends on another.
        self.cascade();
        Ok(Statement::Revoke(grant))
    }

    /// Roles are single words, and no ON comes after them.
    fn roles_follow(&self, preposition: &str) -> bool {
        let after_list = (1..).step_by(2).map(|distance| self.ahead(distance).key()).find(|key| *key != ",");
        after_list == Some(preposition) && self.peek().is_unreserved()
    }

    fn role_membership(&mut self, granting: bool, preposition: &str) -> Result<Statement> {
        let roles = self.list(Self::unreserved)?;
        self.expect(preposition)?;
        let members = self.list(Self::principal)?;
        self.refuse(&["with admin option", "granted by"])?;
        Ok(Statement::Membership { granting, roles, members })
    }

    fn privileges_on_objects(&mut self, verb: &str, preposition: &str) -> Result<Box<Grant>> {
        let privileges = self.list(Self::privilege)?;
        self.expect("on")?;
        let context = format!("{verb} ON");
        self.refuse_after(&context, &["all sequences", "all functions", "all procedures", "all routines"])
            .map_err(|error| error.with_hint("A privilege on a schema reaches everything in it."))?;
        self.refuse_after(&context, &["metastore", "any file"])?;
        let all_tables = self.eat("all tables in schema");
        let kind = if all_tables { ObjectKind::Schema } else { self.optional_object_kind(&context)? };
        let objects = self.list(|parser| parser.object_name(kind))?;
        self.expect(preposition)?;
        Ok(Box::new(Grant { privileges, kind, objects, all_tables, principals: self.list(Self::principal)? }))
    }

    /// Any words at all: the catalog knows which privileges exist.
    fn privilege(&mut self) -> Result<String> {
        let mut words = Vec::new();
        while self.peek().is_label() && !matches!(self.key(), "on" | "to" | "from") {
            words.push(self.advance().value.to_uppercase().replace('_', " "));
        }
        self.refuse_as("(", "a privilege on columns")?;
        match words.join(" ").as_str() {
            "" => Err(self.unexpected()),
            "ALL" => Ok("ALL PRIVILEGES".to_owned()),
            privilege => Ok(privilege.to_owned()),
        }
    }

    pub(super) fn principal(&mut self) -> Result<Ident> {
        self.refuse_after("naming a user as", &["current_user", "current_role", "session_user"])?;
        self.eat("group");
        self.unreserved()
    }
}
