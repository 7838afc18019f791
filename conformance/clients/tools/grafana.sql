-- What Grafana needs, in queries of our own.

-- name: version
select current_setting('server_version_num')::int / 10000 as major;
select extversion from pg_extension where extname = 'timescaledb';

-- name: table_picker
select case when quote_ident(table_schema) in (
        select case when trim(path[i]) = '"$user"' then user else trim(path[i]) end
        from generate_series(
            array_lower(string_to_array(current_setting('search_path'), ','), 1),
            array_upper(string_to_array(current_setting('search_path'), ','), 1)
        ) as i, string_to_array(current_setting('search_path'), ',') path
    ) then quote_ident(table_name) else quote_ident(table_schema) || '.' || quote_ident(table_name) end as "table"
from information_schema.tables where table_schema not in ('information_schema', 'pg_catalog') order by 1;

-- name: column_picker
select quote_ident(column_name) as "column", data_type from information_schema.columns
where array_length(parse_ident('lab."Mixed Case"'), 1) = 2
    and table_schema = (parse_ident('lab."Mixed Case"'))[1] and table_name = (parse_ident('lab."Mixed Case"'))[2]
order by ordinal_position;

-- name: panel
select floor(extract(epoch from placed) / 86400) * 86400 as "time", status as metric, sum(total)
from orders where placed between '2024-01-01T00:00:00Z' and '2024-02-01T00:00:00.001Z' group by 1, 2 order by 1, 2;
