{# The properties that DESCRIBE EXTENDED lists below a relation's columns, such as 'Type' and 'Refresh Schedule'. #}
{% macro describe_relation(relation) %}
  {% set properties = {} %}
  {% set state = namespace(past_columns=false) %}
  {% for row in run_query('describe extended ' ~ relation) %}
    {% if state.past_columns %}
      {% do properties.update({row[0]: row[1]}) %}
    {% elif row[0] == '# Detailed Table Information' %}
      {% set state.past_columns = true %}
    {% endif %}
  {% endfor %}
  {{ return(properties) }}
{% endmacro %}
