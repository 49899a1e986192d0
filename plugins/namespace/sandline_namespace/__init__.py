"""The `namespace:` transport for Sandline, found by entry point; just call `sandline.connect`."""
