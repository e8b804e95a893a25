"""Reports as plain data, and their tables, pages and plots."""
