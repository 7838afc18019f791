//! Functions of the session and the running server.

use lakewire_catalog::{Id, Namespace, Object};
use lakewire_values::functions::{Args, Table};
use lakewire_values::{Result, SqlState, Type, Value, error};

use super::{catalog, oid};
use crate::system::Catalog;

pub(super) fn register(table: &mut Table) {
    for signature in ["current_user() name", "current_role() name", "user() name"] {
        table.scalar(signature, |args| catalog(args).map(|catalog| catalog.name_of(catalog.caller.user).into()));
    }
    table.scalar("session_user() name", |args| {
        catalog(args).map(|catalog| catalog.name_of(catalog.caller.session_user).into())
    });
    for signature in ["current_database() name", "current_catalog() name"] {
        table.scalar(signature, |args| catalog(args).map(|catalog| catalog.name_of(catalog.caller.catalog).into()));
    }
    table.scalar("current_schema() name", |args| Ok(search_path(catalog(args)?).next().into()));
    table.scalar("current_schemas(bool) name[]", |args| {
        let catalog = catalog(args)?;
        let builtin = search_path(catalog).all(|name| name != "pg_catalog").then_some("pg_catalog");
        let implicit = catalog
            .temporary_schema()
            .map(|schema| schema.name.as_str())
            .into_iter()
            .chain(builtin)
            .filter(|_| args.bool(0));
        Ok(Value::Array(implicit.chain(search_path(catalog)).map(Value::from).collect()))
    });
    table.scalar("pg_my_temp_schema() oid", |args| {
        Ok(catalog(args)?.temporary_schema().map_or(0, |schema| schema.id.0).into())
    });
    table.scalar("pg_is_other_temp_schema(oid) bool", |args| {
        let (catalog, schema) = (catalog(args)?, Id(args.int(0) as u32));
        Ok((catalog.root.is_temporary(schema) && catalog.temporary_schema().is_none_or(|own| own.id != schema)).into())
    });
    table.scalar("pg_backend_pid() int4", |args| Ok(catalog(args)?.caller.process_id.into()));
    table.scalar("version() text", |args| {
        let (version, os, arch) =
            (catalog(args)?.live.setting("server_version")?, std::env::consts::OS, std::env::consts::ARCH);
        Ok(format!("PostgreSQL {version} on {arch}-{os}").into())
    });
    table.scalar("pg_is_in_recovery() bool", |_| Ok(false.into()));
    table.scalar("pg_client_encoding() name", |_| Ok("UTF8".into()));
    table.scalar("getdatabaseencoding() name", |_| Ok("UTF8".into()));
    // No advisory lock can be taken, so none is held.
    table.scalar("pg_advisory_unlock_all() void", |_| Ok("".into()));

    table.scalar("current_setting(text, bool = f) text", |args| match catalog(args)?.live.setting(args.text(0)) {
        Err(error) if args.bool(1) && error.state() == SqlState::UndefinedObject => Ok(Value::Null),
        value => value.map(Value::from),
    });
    table
        .scalar("set_config(text, text, bool) text", |args| {
            catalog(args)?.live.set(args.text(0), args.text(1), args.bool(2)).map(Value::from)
        })
        .volatile();
    table
        .scalar("pg_cancel_backend(int4) bool", |args| catalog(args)?.live.signal(args.int(0), false).map(Value::from))
        .volatile();
    table
        .scalar("pg_terminate_backend(int4) bool", |args| {
            catalog(args)?.live.signal(args.int(0), true).map(Value::from)
        })
        .volatile();

    for signature in
        ["pg_table_size(regclass) int8", "pg_relation_size(regclass) int8", "pg_total_relation_size(regclass) int8"]
    {
        table.scalar(signature, relation_size);
    }
    table.scalar("pg_indexes_size(regclass) int8", |args| {
        Ok(catalog(args)?.class(args.int(0) as u32).map(|_| 0).into())
    });
    for signature in ["pg_database_size(oid) int8", "pg_database_size(name) int8"] {
        table.scalar(signature, database_size);
    }
}

fn search_path(catalog: &Catalog) -> impl Iterator<Item = &str> {
    let names = catalog
        .caller
        .search_path
        .iter()
        .map(|name| if name == "$user" { catalog.name_of(catalog.caller.user) } else { name });
    names.filter(|name| *name != "pg_temp" && catalog.schema_oid(catalog.caller.catalog, name).is_some())
}

/// `None` if it is not for the caller to know.
fn bytes(catalog: &Catalog, object: &Object) -> Result<Option<i64>> {
    match object.relation().and_then(|relation| relation.storage) {
        Some(_) => catalog.size(object.id).map(|size| size.map(|(_, bytes)| bytes)),
        None => Ok(Some(0)),
    }
}

fn relation_size<'a>(args: &Args<'a>) -> Result<Value<'a>> {
    let catalog = catalog(args)?;
    let Some(class) = catalog.class(args.int(0) as u32) else { return Ok(Value::Null) };
    catalog.root.get(Id(class.oid)).map_or(Ok(Some(0)), |object| bytes(catalog, object)).map(Value::from)
}

fn database_size<'a>(args: &Args<'a>) -> Result<Value<'a>> {
    let catalog = catalog(args)?;
    let database = match &args.values[0] {
        Value::Text(name) => {
            catalog
                .root
                .child(Id::SERVER, Namespace::Catalogs, name)
                .ok_or_else(|| error!(InvalidCatalogName, "database \"{name}\" does not exist"))?
                .id
        }
        _ => Id(oid(args, 0, &Type::Oid)?),
    };
    let tables = catalog.root.children(database).flat_map(|schema| catalog.root.children(schema.id));
    tables.filter_map(|table| bytes(catalog, table).transpose()).sum::<Result<_>>().map(Value::Int)
}
