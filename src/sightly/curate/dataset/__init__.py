"""Writes the kept samples in the form that they came in, with their scores."""
