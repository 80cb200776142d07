"""The checks on a user's data frame, and how its columns become numbers."""
