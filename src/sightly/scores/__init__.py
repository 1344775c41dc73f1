"""A score file: its columns, its reader, and which picture a row means."""
