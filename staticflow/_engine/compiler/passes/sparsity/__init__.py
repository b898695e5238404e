"""Makes a step cost what the batch touches of a table, and not what the table holds."""
