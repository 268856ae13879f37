"""Table readers for CSV, Excel, JSON, Parquet and DataFrames."""
