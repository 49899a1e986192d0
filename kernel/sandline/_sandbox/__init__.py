"""`Sandbox` and `Process`: they check each call, enforce its limits, and pass it to a hook."""
