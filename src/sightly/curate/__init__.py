"""Decisions made from scores: picks, near-duplicates and stars."""
