"""Read CSV, spreadsheet and Parquet catalogues."""
