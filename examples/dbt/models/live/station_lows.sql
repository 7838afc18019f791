{{ config(materialized='materialized_view', schedule={'every': '2 hours'}) }}

select station_id, min(bikes) as fewest_bikes, count(*) as readings
from {{ ref('dock_readings') }}
group by station_id
