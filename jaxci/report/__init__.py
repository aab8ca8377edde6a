"""Renders results for the terminal, and as JSON, JUnit XML, Markdown and HTML."""
