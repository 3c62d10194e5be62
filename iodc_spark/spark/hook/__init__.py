"""Runs the Python UDFs of jobs that never import the package. `iodc_spark_hook` calls it."""
