-- What Metabase needs, in queries of our own.

-- name: session
set session characteristics as transaction isolation level read uncommitted;
show timezone;

-- name: readable_relations
with relations as (
    select schemaname, tablename as name from pg_tables
    union select schemaname, viewname from pg_views
    union select schemaname, matviewname from pg_matviews
)
select null as role, schemaname as schema, name as table,
    has_any_column_privilege(current_user, format('%I.%I', schemaname, name), 'select') as select,
    has_table_privilege(current_user, '"' || schemaname || '"."' || name || '"', 'update') as update
from relations
where schemaname !~ '^pg_' and schemaname <> 'information_schema' and has_schema_privilege(current_user, schemaname, 'usage')
order by 2, 3;

-- name: tables
select n.nspname, c.relname, c.relkind, d.description, s.relname is not null as has_statistics
from pg_class c
join pg_namespace n on n.oid = c.relnamespace
left join pg_description d on d.objoid = c.oid and d.objsubid = 0 and d.classoid = 'pg_class'::regclass
left join pg_stat_user_tables s on s.schemaname = n.nspname and s.relname = c.relname
where n.nspname !~ '^(pg_|information_schema)' and c.relkind in ('r', 'p', 'v', 'f', 'm')
order by 1, 2;

-- name: fields
select c.table_schema, c.table_name, c.column_name, c.udt_schema, c.udt_name, c.ordinal_position - 1 as position,
    c.is_nullable, c.is_identity, c.is_generated, c.column_default is null as no_default, k.column_name is not null as "pk?",
    col_description(cast(cast(format('%I.%I', cast(c.table_schema as text), cast(c.table_name as text)) as regclass) as oid), c.ordinal_position)
from information_schema.columns c
left join (
    select u.table_schema, u.table_name, u.column_name
    from information_schema.table_constraints t
    join information_schema.key_column_usage u using (constraint_schema, constraint_name)
    where t.constraint_type = 'PRIMARY KEY'
) k on (k.table_schema, k.table_name, k.column_name) = (c.table_schema, c.table_name, c.column_name)
where c.table_schema in ('public', 'lab', 'computed')
order by 1, 2, 6;

-- name: foreign_keys
select k.conrelid::regclass::text, own.attname, k.confrelid::regclass::text, other.attname
from pg_constraint k
join pg_attribute own on own.attrelid = k.conrelid and own.attnum = any(k.conkey)
join pg_attribute other on other.attrelid = k.confrelid and other.attnum = any(k.confkey)
where k.contype = 'f'::char
order by k.conname;

-- name: enums
select count(*) from pg_type t where t.oid in (select distinct enumtypid from pg_enum);

-- name: chart
select cast(date_trunc('week', timezone('Europe/Paris', placed) + interval '1 day') as date) - 1 as week,
    cast(extract(quarter from min(placed)) as integer), age(max(placed), timestamptz '2023-01-01'),
    percentile_cont(0.5) within group (order by total), count(distinct customer_id)
from orders group by 1 order by 1;
