{{ config(incremental_strategy='append', on_schema_change='append_new_columns') }}

select
    ride_id,
    station_id,
    ride_date,
    minutes,
    fare
    {% if var('through_day') > 2 %}, is_member{% endif %}
from {{ ref('stg_rides') }}
{% if is_incremental() %}
where ride_id > (select coalesce(max(ride_id), 0) from {{ this }})
{% endif %}
