{{ config(incremental_strategy='delete+insert', unique_key=['station_id', 'ride_date']) }}

select station_id, ride_date, count(*) as rides, sum(minutes) as minutes
from {{ ref('stg_rides') }}
{% if is_incremental() %}
-- The latest day may have been incomplete.
where ride_date >= (select max(ride_date) from {{ this }})
{% endif %}
group by 1, 2
