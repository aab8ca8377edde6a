"""Accelerators: finding them, leasing them and checking their health."""
