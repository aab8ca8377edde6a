"""Wheels: their versions, their contents, and the directory that they are published to."""
