{{ config(incremental_strategy='merge', unique_key='bike_id', on_schema_change='sync_all_columns') }}

-- From the third day on, the label is wider and one column gives way to another.
select
    bike_id,
    max(started_at) as last_ride_at,
    {% if var('through_day') > 2 %}
    ('bicycle-' || bike_id)::varchar(20) as label,
    sum(minutes) as minutes
    {% else %}
    ('b-' || bike_id)::varchar(5) as label,
    count(*) as rides
    {% endif %}
from {{ ref('stg_rides') }}
group by bike_id
