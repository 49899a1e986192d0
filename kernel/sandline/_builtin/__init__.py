"""The plugins that ship with the kernel. The layers below reach them only through hooks."""
