{# The SCHEDULE clause for a model's `schedule` setting, or '' if it has none. #}
{% macro schedule_clause(node) %}
  {% set schedule = node.config.get('schedule') %}
  {% if schedule is none %}
    {{ return('') }}
  {% endif %}

  {% set keys = schedule.keys() | sort if schedule is mapping else [] %}
  {% if keys == ['every'] and modules.re.fullmatch('[0-9]+ +[A-Za-z]+', schedule['every'] | string) %}
    {{ return('schedule every ' ~ schedule['every']) }}
  {% elif keys == ['cron'] %}
    {{ return('schedule cron ' ~ lakewire.quote_text(schedule['cron'])) }}
  {% elif keys == ['cron', 'time_zone_value'] %}
    {{ return('schedule cron ' ~ lakewire.quote_text(schedule['cron'])
      ~ ' at time zone ' ~ lakewire.quote_text(schedule['time_zone_value'])) }}
  {% endif %}
  {% do exceptions.raise_compiler_error(
    "The schedule of " ~ node.name ~ " is " ~ schedule ~ ". Write it as {'every': '2 hours'}, or as "
    ~ "{'cron': '0 0 6 * * ?'} with an optional 'time_zone_value'."
  ) %}
{% endmacro %}


{% macro quote_text(value) %}
  {{ return("'" ~ (value | string).replace("'", "''") ~ "'") }}
{% endmacro %}


{# Gives each materialized view that this run built the schedule that its model has, or none. #}
{% macro apply_schedules(results) %}
  {% if execute %}
    {% for result in results if result.node.resource_type == 'model' and result.status == 'success' %}
      {% set node = result.node %}
      {% if node.config.materialized == 'materialized_view' %}
        {% do lakewire.apply_schedule(node) %}
      {% elif node.config.materialized != 'streaming_table' and node.config.get('schedule') is not none %}
        {% do exceptions.warn(
          "The schedule of " ~ node.name ~ " has no effect: only a materialized_view or a streaming_table takes one."
        ) %}
      {% endif %}
    {% endfor %}
  {% endif %}
  {{ return('') }}
{% endmacro %}


{% macro apply_schedule(node) %}
  {% set wanted = lakewire.schedule_clause(node) %}
  {# `dbt clone` stands a plain view in for a materialized one, and that has no schedule to report. #}
  {% set current = lakewire.describe_relation(node.relation_name).get('Refresh Schedule') %}
  {% set alter = 'alter materialized view ' ~ node.relation_name %}
  {% if current == 'MANUAL' and wanted %}
    {% do run_query(alter ~ ' add ' ~ wanted) %}
  {% elif current not in (none, 'MANUAL') %}
    {% do run_query(alter ~ (' alter ' ~ wanted if wanted else ' drop schedule')) %}
  {% endif %}
{% endmacro %}
