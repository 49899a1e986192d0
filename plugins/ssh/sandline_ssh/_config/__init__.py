"""Finds the settings for a host in the user's SSH config."""
