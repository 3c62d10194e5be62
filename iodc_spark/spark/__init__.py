"""The Spark integration. No other package imports pyspark."""
