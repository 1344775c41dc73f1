"""`Scorer` and `Result`."""
