"""`sandline certify`: runs the suite and decides whether a plugin is certified."""
