"""Saved indexes: the file format, and the checks of what a file holds."""
