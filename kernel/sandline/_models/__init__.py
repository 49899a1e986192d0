"""Models and their replies. Providers translate; the P guarantees are kept here."""
