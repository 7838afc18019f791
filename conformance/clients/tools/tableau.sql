-- What Tableau needs beyond JDBC's and ODBC's metadata, in queries of our own.

-- name: session
show lc_collate;

-- name: select_into
select * into temporary table "#probe_1" from (select 1 as col) as checked limit 1;
select * from "#probe_1";
drop table "#probe_1";

-- name: filter_table
create local temporary table "#filter_2" ("key" integer not null) on commit preserve rows;
insert into "#filter_2" ("key") values (1), (3);
create index "_index_#filter_2" on "#filter_2" ("key");
select c.name from customers c join "#filter_2" f on c.id is not distinct from f."key" group by 1 order by 1;
drop table "#filter_2";

-- name: date_parts
select cast(trunc(extract(year from placed)) as integer) as "yr:placed:ok",
    cast(trunc(extract(month from placed)) as integer) as "mn:placed:ok",
    date_trunc('day', cast(placed as timestamp)) + -extract(dow from placed) * interval '1 day' as "twk:placed:ok",
    sum(total) as "sum:total:ok", sum(1) as "cnt:orders:ok"
from public.orders "orders" group by 1, 2, 3 having count(1) > 0 order by 3;
