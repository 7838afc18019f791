-- What DBeaver needs, in queries of our own.

-- name: session
select current_schema(), session_user;
show search_path;
select name, setting, vartype from pg_catalog.pg_settings where name = 'standard_conforming_strings';

-- name: database
select d.datname, d.datallowconn, d.datistemplate, pg_encoding_to_char(d.encoding), s.description, t.spcname
from pg_catalog.pg_database d
left join pg_catalog.pg_shdescription s on s.objoid = d.oid
left join pg_catalog.pg_tablespace t on t.oid = d.dattablespace
where d.datname = current_database();

-- name: oid_beside_star
select c.oid, c.*, pg_catalog.pg_get_expr(c.relpartbound, c.oid) as bound, pg_catalog.pg_get_partkeydef(c.oid) as key
from pg_catalog.pg_class c where c.relname = 'nothing';
select n.oid, n.*, d.description from pg_namespace n left join pg_description d on d.objoid = n.oid where n.nspname = 'nothing';

-- name: tables
select c.relname, c.relkind, c.relpersistence, c.relispartition, c.relnatts, c.relhasindex, c.relchecks,
    pg_get_partkeydef(c.oid), pg_get_expr(c.relpartbound, c.oid), obj_description(c.oid, 'pg_class')
from pg_class c where c.relnamespace = 'public'::regnamespace and c.relkind not in ('i', 'I', 'c') order by 1;

-- name: columns
select a.attname, a.attnum, a.atttypid, a.atttypmod, a.attlen, a.attndims, a.attnotnull, a.attcollation,
    pg_get_expr(d.adbin, d.adrelid, true), dep.objid is not null as owns_a_sequence
from pg_attribute a
left join pg_attrdef d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
left join pg_depend dep on dep.refobjid = a.attrelid and dep.refobjsubid = a.attnum and dep.deptype = 'i'
    and dep.classid = dep.refclassid
where a.attrelid = 'customers'::regclass and a.attnum > 0 and not a.attisdropped order by a.attnum;

-- name: types
select t.oid, t.typname, t.typlen, t.typtype, t.typcategory, t.typdelim, t.typelem, t.typarray, c.relkind,
    format_type(nullif(t.typbasetype, 0), t.typtypmod)
from pg_type t left join pg_type e on e.oid = t.typelem left join pg_class c on c.oid = t.typrelid
where t.typname in ('bool', 'int4', '_int4', 'numeric', 'text', 'varchar', 'timestamptz', 'jsonb', 'uuid') order by t.oid;

-- name: indexes
select c.relname, i.indkey, i.indoption, i.indisunique, i.indisprimary, pg_get_expr(i.indpred, i.indrelid),
    pg_get_indexdef(i.indexrelid), pg_relation_size(i.indexrelid) >= 0
from pg_index i join pg_class c on c.oid = i.indexrelid where i.indrelid = 'orders'::regclass order by 1;

-- name: dependents
select distinct v.relname, v.relkind, d.deptype
from pg_depend d join pg_rewrite r on r.oid = d.objid join pg_class v on v.oid = r.ev_class
where d.refobjid = 'orders'::regclass order by 1;
