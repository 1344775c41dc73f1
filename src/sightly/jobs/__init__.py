"""A run from inputs to an output that can be resumed, here or on Ray."""
