"""The Ray connection, and actors that evaluate a simulator into Parquet."""
