"""Turns a checkpoint into a verified Triton model repository."""
