"""Adds up the counts of each word. Lines come sorted by word."""

import sys
from itertools import groupby

rows = (line.rstrip("\n").split("\t") for line in sys.stdin)
for word, group in groupby(rows, key=lambda row: row[0]):
    sys.stdout.write(f"{word}\t{sum(int(count) for _, count in group)}\n")
