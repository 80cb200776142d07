"""What every layer uses: checks, faults, pytrees, and telling when code has changed."""
