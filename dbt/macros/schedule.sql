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


{# Stops a run that has a malformed schedule before it builds anything. #}
{% macro check_schedules() %}
  {% if execute %}
    {% for id in selected_resources if id.startswith('model.') %}
      {% set node = graph.nodes[id] %}
      {% if lakewire.schedule_clause(node) and node.config.materialized not in ('materialized_view', 'streaming_table') %}
        {% do exceptions.warn(
          "The schedule of " ~ node.name ~ " has no effect: only a materialized_view or a streaming_table takes one."
        ) %}
      {% endif %}
    {% endfor %}
  {% endif %}
  {{ return('') }}
{% endmacro %}


{# The statements that give each materialized view built by this run the schedule that its model has, or none. #}
{% macro apply_schedules(results) %}
  {% set statements = [] %}
  {% if execute %}
    {% for node in results | selectattr('status', 'eq', 'success') | map(attribute='node')
      if node.resource_type == 'model' and node.config.materialized == 'materialized_view' %}
      {% set wanted = lakewire.schedule_clause(node) %}
      {% set current = lakewire.describe_relation(node.relation_name).get('Refresh Schedule') %}
      {% set alter = 'alter materialized view ' ~ node.relation_name %}
      {% if current == 'MANUAL' and wanted %}
        {% do statements.append(alter ~ ' add ' ~ wanted) %}
      {% elif current not in (none, 'MANUAL') %}
        {% do statements.append(alter ~ (' alter ' ~ wanted if wanted else ' drop schedule')) %}
      {% endif %}
    {% endfor %}
  {% endif %}
  {{ return(statements | join(';\n')) }}
{% endmacro %}
