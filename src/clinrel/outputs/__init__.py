"""Output formats for documents: HTML, CSV, terminal tables and DataFrames."""
