-- The tables that generated queries read. No column holds two values that are equal and print differently.
create table t1 (
  id int4 not null, k int4, b bool, i2 int2, i4 int4, i8 int8, f4 float4, f8 float8, n numeric(8,2), nn numeric,
  t text, vc varchar(8), ch char(4), bin bytea, d date, tm time, ts timestamp, tz timestamptz, iv interval, u uuid,
  j json, jb jsonb, ia int4[], ta text[]
);
insert into t1 values
  (1, 2, false, null, 1, 3, 1.5, 0.5, null, -2.5, ' pad ', 'ab ', 'ab', '', '2024-01-31', null, '2024-02-29', null,
   null, 'ffffffff-ffff-ffff-ffff-ffffffffffff', '"a"', '[1, "a", null]', '{1,2,3}', '{"a b","x,y"}'),
  (2, 1, true, -3, 3, 0, 3, null, 999.99, 0.125, 'a,b,c', '', 'é', null, '2021-01-03', '09:30:15',
   '1969-12-31 23:59:59.5', '2024-11-03 01:30-05', '1 day', null, 'null', null, null, '{a,b}'),
  (3, 2, null, 0, 42, 1, 0, -1.5, null, 12345.678, 'a b', 'Zebra', null, '\x00', '2023-12-31', '00:00',
   '2024-01-31 10:20:30', '2024-03-10 07:00+00', null, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '[1, "two", null]',
   '{"a": {"b": [1, 2]}, "c": "x"}', '{}', null),
  (4, 1, false, 2, 0, null, -2.25, 3, 2.5, 1.5, 'a', 'abc', 'abc', 'abc', '2024-03-10', '12:00', '2024-11-03 01:30',
   '2024-02-29 00:00+00', '90 minutes', '00000000-0000-0000-0000-000000000000', '{"b": 1,  "a": [1, 2]}', 'null',
   '{3,NULL,1}', '{}'),
  (5, 3, null, null, null, 3000000000, 0.1, 0, -2.5, 0, '12', 'a', 'abcd', '\xdeadbeef', '2024-02-29', '13:14:15.5',
   '2024-02-01 08:00:00.123456', '2024-11-03 01:30-04', '1 year 2 months 3 days 04:05:06', null, null,
   '{"a": null, "b": true}', '{1}', '{abc,NULL,""}');
insert into t1 values
  (6, null, true, 7, 5, null, 100, 0.1, 10.01, null, 'abc', null, 'a', '\xff00', '1969-07-20', '23:59:59.999999',
   '2024-03-10 02:30', '1999-12-31 23:00-02', '1 month', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
   '{"a": {"b": [3,4]}}', '{"a": 1}', '{2,2}', '{a}'),
  (7, 0, true, 100, 1000, -20, null, 1e10, 1.5, null, 'ABC', null, '', 'abc', null, '13:14:15.5', null,
   '2024-01-31 10:20:30+00', '0', 'ffffffff-ffff-ffff-ffff-ffffffffffff', '{"a": {"b": [3,4]}}', '1', '{}', '{a,b}'),
  (8, 1, false, 2, null, 3, 0, 'NaN', 3, 100, null, 'ab ', 'abc', '\xff00', '2024-02-29', '00:00',
   '2024-02-01 08:00:00.123456', null, '1 month -1 day', '00000000-0000-0000-0000-000000000000',
   '{"b": 1,  "a": [1, 2]}', '"a"', '{1}', '{"a b","x,y"}'),
  (9, 2, null, 1, 2, -5000000000, 1.5, 2.5, 0, 3, 'abc', '', 'é', null, '2021-01-03', null, '2024-01-31 10:20:30',
   '2024-03-10 07:00+00', '-2 hours', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '"a"', null, '{3,NULL,1}', null);

create table t2 as select * from t1 where false;
insert into t2 values
  (2, 0, null, -3, -7, 3000000000, null, '-Infinity', 3, -2.5, '', 'Zebra', 'a', '', '1969-07-20',
   '23:59:59.999999', '2024-03-10 02:30', '2024-02-29 00:00+00', '1 day', '00000000-0000-0000-0000-000000000000',
   'null', 'null', null, '{a}'),
  (4, 3, true, null, 3, -20, -2.25, null, 1.5, null, 'héllo', 'abc', '', '\xdeadbeef', '2024-01-31', '09:30:15',
   '1969-12-31 23:59:59.5', '2024-11-03 01:30-05', null, null, null, '{"a": {"b": [1, 2]}, "c": "x"}', '{2,2}',
   '{}'),
  (1, 1, false, 2, 2, -5000000000, 0.1, null, null, 3, null, 'a', null, '\x00', '2023-12-31', '12:00', null,
   '2024-11-03 01:30-04', '90 minutes', 'ffffffff-ffff-ffff-ffff-ffffffffffff', '[1, "two", null]',
   '{"a": null, "b": true}', '{1,2,3}', '{abc,NULL,""}'),
  (3, 2, true, 100, null, null, 100, 3, 0, 100, 'a b', 'a', 'abcd', '\xdeadbeef', null, '23:59:59.999999',
   '2024-02-29', '2024-01-31 10:20:30+00', '1 year 2 months 3 days 04:05:06',
   'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": {"b": [3,4]}}', null, '{}', '{a,b}'),
  (5, null, null, 0, null, 3, 3, 2.5, 999.99, 0, 'ABC', '', 'ab', 'abc', '2024-03-10', '12:00', '2024-11-03 01:30',
   '1999-12-31 23:00-02', null, null, '{"b": 1,  "a": [1, 2]}', '"a"', '{2,2}', '{}'),
  (7, 3, false, 7, 0, null, 100, '-Infinity', -2.5, null, null, 'abc', 'é', null, '2024-03-10', '00:00',
   '2024-02-01 08:00:00.123456', null, '1 month -1 day', '00000000-0000-0000-0000-000000000000', '"a"', '1', null,
   '{"a b","x,y"}');

create table t3 as select * from t1 where false;
insert into t3 values
  (1, 1, true, 1, 1, 3, -2.25, 0, null, 0.125, '12', null, 'abcd', '\x00', '2024-01-31', null, '2024-02-29',
   '2024-01-31 10:20:30+00', '0', 'ffffffff-ffff-ffff-ffff-ffffffffffff', 'null', null, '{3,NULL,1}', null),
  (2, 0, false, 2, 5, 1, 0.1, 1e10, 10.01, 1.5, null, 'ab ', 'ab', '', null, '09:30:15', '2024-11-03 01:30',
   '2024-03-10 07:00+00', '-2 hours', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '[1, "two", null]', '{"a": 1}',
   '{1,2,3}', '{a}');
insert into t3 values
  (3, 2, null, null, 3, 0, 3, null, 2.5, 12345.678, 'héllo', 'Zebra', 'a', '\xff00', '1969-07-20', '13:14:15.5',
   '2024-01-31 10:20:30', '2024-11-03 01:30-05', '1 month', 'ffffffff-ffff-ffff-ffff-ffffffffffff', null,
   '[1, "a", null]', '{1}', '{abc,NULL,""}'),
  (10, 1, false, 2, 42, -20, null, 0.5, null, 1.5, 'abc', 'abc', 'abc', '\xff00', '2024-02-29', '00:00',
   '1969-12-31 23:59:59.5', '1999-12-31 23:00-02', '1 month -1 day', '00000000-0000-0000-0000-000000000000',
   '{"b": 1,  "a": [1, 2]}', 'null', '{}', '{a}');

create table t0 as select * from t1 where false;
