"""The database: its tables, its migrations and the job queue."""
