"""All that shows results: the terminal, tables, statistics, figures and the report's page."""
