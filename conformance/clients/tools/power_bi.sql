-- What Power BI and its driver, Npgsql, need, in queries of our own.

-- name: text_is_readable
select p.proname from pg_type t join pg_proc p on p.oid = t.typreceive where t.typname = 'text';
select t.oid, e.enumlabel from pg_type t join pg_enum e on e.enumtypid = t.oid order by oid;
discard all;

-- name: types
select n.nspname, t.typname, t.oid, t.typrelid, t.typbasetype, receiver.proname,
    case when receiver.proname = 'array_recv' then 'a' else t.typtype end as kind,
    case when receiver.proname = 'array_recv' then t.typelem when t.typtype = 'r' then r.rngsubtype else 0 end as element
from pg_type t
join pg_namespace n on n.oid = t.typnamespace
join pg_proc receiver on receiver.oid = t.typreceive
left join pg_range r on r.rngtypid = t.oid
where t.oid in (select atttypid from pg_attribute where attrelid = 'lab.kinds'::regclass and attnum > 0)
    or t.typname in ('record', 'void', 'name', 'oid', 'char', 'unknown')
order by kind desc, t.oid;

-- name: composite_fields
select count(*) from pg_type t join pg_class c on c.oid = t.typrelid join pg_attribute a on a.attrelid = c.oid
where t.typtype = 'c' and c.relkind = 'c' and a.attnum > 0;

-- name: encoding
select character_set_name from INFORMATION_SCHEMA.character_sets;

-- name: navigator
select TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE from INFORMATION_SCHEMA.tables
where TABLE_SCHEMA not in ('information_schema', 'pg_catalog') order by TABLE_SCHEMA, TABLE_NAME;
select COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, DATA_TYPE, CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, NUMERIC_SCALE,
    DATETIME_PRECISION
from INFORMATION_SCHEMA.columns where TABLE_SCHEMA = 'lab' and TABLE_NAME = 'kinds' order by ORDINAL_POSITION;
select pg_total_relation_size('"public"."orders"') > 0;

-- name: relationships
select r.constraint_name, child.table_name, child.column_name, parent.table_name, parent.column_name, r.delete_rule
from information_schema.referential_constraints r
join information_schema.key_column_usage child
    on child.constraint_schema = r.constraint_schema and child.constraint_name = r.constraint_name
join information_schema.key_column_usage parent
    on parent.constraint_schema = r.unique_constraint_schema and parent.constraint_name = r.unique_constraint_name
    and parent.ordinal_position = child.position_in_unique_constraint
order by 1;

-- name: keys
select t.constraint_schema || '_' || t.constraint_name as name, t.constraint_type, u.column_name, u.ordinal_position
from information_schema.table_constraints t
join information_schema.key_column_usage u using (constraint_schema, constraint_name, table_name)
where t.table_schema = 'public' and t.constraint_type in ('PRIMARY KEY', 'UNIQUE') order by 1, 4;

-- name: folded_query
select "_"."status", sum("_"."total") as "a0" from (select "$Table".* from "public"."orders" "$Table") "_"
where "_"."placed" >= timestamp '2024-01-10 00:00:00' group by "_"."status" order by 1 limit 1000001;
