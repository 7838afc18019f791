{{ config(materialized='view') }}

select station_id, rank() over (order by rides desc) as place
from {{ ref('station_totals') }}
where rides > 0
