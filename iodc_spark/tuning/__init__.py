"""The tuning master. It does no I/O, and depends on no Spark, compiler or real clock."""
