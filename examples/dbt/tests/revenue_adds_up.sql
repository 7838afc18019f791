select *
from (select sum(revenue) as by_station from {{ ref('station_totals') }}) as stations
cross join (select sum(revenue) as by_district from {{ ref('district_days') }}) as districts
where by_station is distinct from by_district
