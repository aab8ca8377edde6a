"""Checks of jaxci on a real GPU. See docs/hardware.md."""
