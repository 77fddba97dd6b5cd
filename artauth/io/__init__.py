"""Local and object storage, and the file formats for tables, arrays and weights."""
