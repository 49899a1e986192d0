"""`sandline certify`: from the suite's outcomes to a verdict."""
