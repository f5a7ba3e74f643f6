"""Checks and measurements of speed and accuracy."""
