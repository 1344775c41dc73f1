"""How many threads are worth running."""


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's CPU limit."""
    from joblib import cpu_count

    return int(cpu_count())
