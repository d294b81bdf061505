"""Facts that outlive a parent span: in memory, in SQLite or in PostgreSQL."""
