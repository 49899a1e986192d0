"""The `exec` transport: any command that runs its arguments somewhere is a target."""
