"""Many tasks, each an agent's run and a check, with one row of results apiece."""
