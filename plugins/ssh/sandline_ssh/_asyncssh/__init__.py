"""The default client, which speaks SSH in this process."""
