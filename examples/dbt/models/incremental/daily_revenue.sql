{{ config(
    incremental_strategy='microbatch',
    unique_key='day',
    event_time='day',
    batch_size='year',
    begin='2024-01-01',
) }}

select date_trunc('day', started_at) as day, sum(fare) as revenue
from {{ ref('stg_rides') }}
group by 1
