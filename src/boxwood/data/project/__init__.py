"""A studio project: its records, its SQLite file, and the data set that they make."""
