"""Many runs: simulations, sweeps, and gradients of the expected regret."""
