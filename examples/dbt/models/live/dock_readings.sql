{{ config(materialized='streaming_table', schedule={'every': '1 hour'}, grants={'select': ['analyst']}) }}

select station_id, read_at, bikes
from stream read_files('{{ env_var("BIKE_HIRE_LANDING") }}', format => 'json')
