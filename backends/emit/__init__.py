"""Turns a scheduled module into a C project."""
