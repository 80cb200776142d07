"""What makes a round cheaper on an accelerator. Each part gives the plain loop's results."""
