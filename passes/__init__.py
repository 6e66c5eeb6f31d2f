"""Rewrites and analyses of the IR."""
