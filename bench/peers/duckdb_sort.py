"""Sorts the lines of a file of gensort's ASCII records. Usage: duckdb_sort.py IN OUT"""

import sys

import duckdb

duckdb.execute("SET enable_progress_bar = false")
duckdb.execute(f"""
    COPY (
        SELECT line FROM read_csv('{sys.argv[1]}', columns = {{'line': 'VARCHAR'}},
                                  delim = '\t', quote = '', escape = '', auto_detect = false)
        ORDER BY line
    ) TO '{sys.argv[2]}' (FORMAT csv, DELIMITER '\t', QUOTE '', ESCAPE '', NEW_LINE '\\r\\n', HEADER false)
""")
