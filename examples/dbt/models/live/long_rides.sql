{{ config(materialized='streaming_table') }}

select ride_id, minutes
from stream({{ ref('ride_log') }})
where minutes >= 30
