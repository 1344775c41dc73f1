"""Runs a model on a device, for scoring and training alike."""
