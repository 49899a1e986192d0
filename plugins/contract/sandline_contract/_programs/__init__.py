"""Breaking a link that is a program's standard streams, such as those of `kubectl exec -i`."""
