"""Finds a repository's XLA pin and patches, and makes a source tree from them."""
