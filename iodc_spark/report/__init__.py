"""Renders the report: one self-contained HTML file with no scripts."""
