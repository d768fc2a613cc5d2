"""Delimited text, workbooks, Parquet and acquisition logs."""
