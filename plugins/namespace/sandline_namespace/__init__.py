"""The `namespace:` transport. Call `sandline.connect`, which finds it by its entry point."""
