{{ config(
    materialized='materialized_view',
    schedule={'cron': '0 0 6 * * ?', 'time_zone_value': 'Europe/Lisbon'},
    indexes=[{'columns': ['district'], 'type': 'hash'}],
) }}

select stations.district, rides.ride_date, count(*) as rides, sum(rides.fare) as revenue
from {{ ref('ride_log') }} as rides
join {{ ref('stations') }} as stations using (station_id)
group by 1, 2
