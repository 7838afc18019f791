select
    stations.station_id,
    stations.station_name::varchar(40) as station_name,
    count(rides.ride_id) as rides,
    coalesce(sum(rides.fare), 0)::numeric(10, 2) as revenue
from {{ ref('stg_stations') }} as stations
left join {{ ref('stg_rides') }} as rides using (station_id)
group by 1, 2
