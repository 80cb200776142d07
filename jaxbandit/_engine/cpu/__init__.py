"""What makes a CPU fast. All use of private or experimental JAX is here, and none is needed."""
