"""`scan_parquet`: tasks read Parquet files directly into Arrow batches."""
