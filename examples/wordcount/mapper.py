"""Gives each word with a count of 1."""

import sys

for line in sys.stdin:
    # Between tab-separated fields, a backslash starts an escape.
    for word in line.replace("\\", "\\\\").split():
        sys.stdout.write(f"{word}\t1\n")
