//! The tables of databases, schemas, roles and sessions.

use lakewire_catalog::{Body, Id, Kind, Object, Privilege, Right};
use lakewire_values::Value;

use super::builtins::DEFAULT_TABLESPACE;
use super::{Output, Rows, array};
use crate::system::Catalog;
use crate::system::tables::{INFORMATION_SCHEMA, PG_CATALOG, class_oid};

const UTF8: i64 = 6;

/// Each schema's OID, name and owner.
pub(super) fn schemas(catalog: &Catalog) -> Vec<(u32, &str, Id)> {
    let builtin = [PG_CATALOG, INFORMATION_SCHEMA].map(|(oid, name)| (oid, name, Id::FIRST));
    builtin
        .into_iter()
        .chain(catalog.schemas().map(|schema| (schema.id.0, schema.name.as_str(), schema.owner)))
        .collect()
}

fn members(catalog: &Catalog, role: Id) -> impl Iterator<Item = u32> {
    catalog.root.grants_on(role).filter(|grant| grant.privilege == Privilege::Member).map(|grant| grant.principal.0)
}

pub(super) fn rows(catalog: &Catalog, table: &str, out: &Output) -> Rows {
    let roles = |keep: fn(bool) -> bool| -> Vec<&Object> {
        catalog
            .children(Id::SERVER, Kind::User)
            .filter(|role| matches!(&role.body, Body::User(user) if keep(user.can_login)))
            .collect()
    };
    let databases = || {
        catalog.root.children(Id::SERVER).filter(|object| {
            object.kind() == Kind::Catalog && (object.id == catalog.caller.catalog || catalog.can_see(object))
        })
    };
    Some(match table {
        "table_lineage" => super::lineage::rows(catalog, out),
        "pg_settings"
        | "pg_stat_activity"
        | "pg_cursors"
        | "pg_prepared_statements"
        | "refreshes"
        | "expectations"
        | "progress"
        | "datasets"
        | "audit" => catalog.live.records(table).and_then(|records| {
            out.of(&records, |record, column| {
                record.iter().find(|(name, _)| *name == column).map(|(_, value)| value.clone())
            })
        }),
        "pg_namespace" => out.of(&schemas(catalog), |&(oid, name, owner), column| {
            Some(match column {
                "oid" => oid.into(),
                "nspname" => name.into(),
                "nspowner" => owner.0.into(),
                "nspacl" => array(catalog.access_list(catalog.root.get(Id(oid))?)?),
                _ => return None,
            })
        }),
        "pg_database" => out.of(&databases().collect::<Vec<_>>(), |database, column| {
            Some(match column {
                "oid" => database.id.0.into(),
                "datname" => database.name.as_str().into(),
                "datdba" => database.owner.0.into(),
                "encoding" => UTF8.into(),
                "datlocprovider" => "c".into(),
                "datallowconn" => true.into(),
                "datconnlimit" => (-1).into(),
                "dattablespace" => DEFAULT_TABLESPACE.into(),
                "datcollate" | "datctype" => "C.UTF-8".into(),
                "datacl" => array(catalog.access_list(database)?),
                _ => return None,
            })
        }),
        "pg_shdescription" => {
            let shared = databases().map(|database| (database, class_oid("pg_database")));
            let described = shared.filter_map(|(object, class)| {
                Some([object.id.0.into(), class.into(), object.comment.as_deref()?.into()])
            });
            out.listed(["objoid", "classoid", "description"], &described.collect::<Vec<_>>())
        }
        "pg_roles" | "pg_user" | "pg_group" => {
            let roles = roles(match table {
                "pg_user" => |can_login| can_login,
                "pg_group" => |can_login| !can_login,
                _ => |_| true,
            });
            out.of(&roles, |role, column| {
                let Body::User(user) = &role.body else { return None };
                Some(match column {
                    "oid" | "usesysid" | "grosysid" => role.id.0.into(),
                    "rolname" | "usename" | "groname" => role.name.as_str().into(),
                    "rolsuper" | "rolcreaterole" | "usesuper" => user.superuser.into(),
                    "rolcreatedb" | "usecreatedb" => {
                        catalog.root.allows(role.id, Right::Privilege(Id::SERVER, Privilege::CreateCatalog)).into()
                    }
                    "rolinherit" => true.into(),
                    "rolcanlogin" => user.can_login.into(),
                    "rolreplication" | "rolbypassrls" | "userepl" | "usebypassrls" => false.into(),
                    "rolconnlimit" => (-1).into(),
                    "rolpassword" | "passwd" => "********".into(),
                    "grolist" => array(members(catalog, role.id)),
                    _ => return None,
                })
            })
        }
        "pg_auth_members" => {
            let all = roles(|_| true).into_iter().flat_map(|role| {
                members(catalog, role.id).map(|member| [role.id.0, member, Id::FIRST.0].map(Value::from))
            });
            out.listed(["roleid", "member", "grantor"], &all.collect::<Vec<_>>())
        }
        _ => return None,
    })
}
