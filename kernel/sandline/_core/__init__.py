"""The microkernel: hook specifications, plugin discovery, and the types that hooks exchange."""
