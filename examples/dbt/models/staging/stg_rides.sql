select
    ride_id,
    bike_id,
    station_id,
    started_at,
    started_at::date as ride_date,
    {{ dbt.datediff('started_at', 'ended_at', 'minute') }}::integer as minutes,
    coalesce(fare, 0)::numeric(8, 2) as fare,
    is_member
from {{ ref('rides') }}
where started_at < date '2024-03-01' + {{ var('through_day') }}
