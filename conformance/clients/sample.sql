-- What the clients look at. Defaults and checks are written as PostgreSQL prints them, since Lakewire keeps their text.

create table customers (
    id integer primary key,
    name varchar(40) not null,
    email text unique,
    tier char(2),
    balance numeric(10,2) default 0,
    active boolean default true,
    joined date,
    tags text[]
);
create table orders (
    id bigint primary key,
    customer_id integer not null references customers (id),
    placed timestamptz not null,
    status text default 'new'::text,
    total numeric(12,2)
);
create table order_lines (
    order_id bigint references orders,
    line smallint,
    quantity integer not null check (quantity > 0),
    primary key (order_id, line)
);
create index orders_recent on orders (customer_id, placed desc);
create unique index customers_name on customers (name);
create index orders_status on orders using hash (status);

insert into customers values
    (1, 'Ada', 'ada@example.com', 'A', 10.50, true, '2023-01-15', '{early,"a,b"}'),
    (2, 'Bø', null, 'B2', 0, false, '2024-02-29', '{}'),
    (3, 'Cy', 'cy@example.com', null, null, null, null, null);
insert into orders values
    (10, 1, '2024-01-05 10:00+00', 'paid', 12.50),
    (11, 1, '2024-01-20 23:30+00', 'paid', 7.25),
    (12, 2, '2024-02-01 00:00+00', 'new', 100),
    (13, 3, '2024-03-31 12:00+00', 'void', null);
insert into order_lines values (10, 1, 2), (10, 2, 1), (12, 1, 5);

create view paid_orders as select id, customer_id, total from orders where status = 'paid';
create materialized view daily_sales as
    select cast(placed at time zone 'UTC' as date) as day, count(*) as orders, cast(sum(total) as numeric(14,2)) as total
    from orders group by 1;
create index daily_sales_day on daily_sales (day);

create schema lab;
create table lab.kinds (
    b boolean, i2 smallint, i4 integer, i8 bigint, f4 real, f8 double precision, n numeric(12,3), t text, v varchar(10),
    c char(3), bin bytea, d date, tm time, ts timestamp, ts3 timestamp(3), tz timestamptz, iv interval, u uuid, j json,
    jb jsonb, ints integer[], texts text[]
);
insert into lab.kinds values (
    true, -2, 4, 9007199254740993, 1.5, -0.1, 12345.678, 'naïve', 'v', 'c', '\xff00', '2024-02-29', '13:14:15.5',
    '2024-02-29 13:14:15.123456', '2024-02-29 13:14:15.123', '2024-02-29 13:14:15+02', '2 days 03:04:05',
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a":  1}', '{"b": [1, null]}', '{1,NULL,3}', '{"a,b",""}'
);
insert into lab.kinds (b) values (null);
create table lab."Mixed Case" ("Key" integer, "select" text);

-- Apart from the rest, so that the identity column's sequence stays out of the lists.
create schema computed;
create table computed.tickets (
    id bigint generated always as identity,
    seats integer,
    doubled integer generated always as (seats * 2) stored
);

comment on schema lab is 'Odd types and names';
comment on table customers is 'People who buy';
comment on column customers.name is 'As on the card';
comment on view paid_orders is 'Settled';
comment on materialized view daily_sales is 'One row a day';
