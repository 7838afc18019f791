"""Compiles pipelines that are written in Python to Lakewire's SQL. `lakewire pipeline` runs it.

A pipeline's files import `dlt` and `pyspark`. Those names are supplied only while the files load, so the package
shadows neither. For an editor's sake, `lakewire.pipelines` and `lakewire.functions` are the same things.
"""
