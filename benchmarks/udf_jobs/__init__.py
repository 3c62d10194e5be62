"""Whole jobs that never import the package, with `spark.iodc.udfs` off and on."""
