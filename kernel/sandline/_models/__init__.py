"""Calling models. Providers only translate; this layer decides what a reply means."""
