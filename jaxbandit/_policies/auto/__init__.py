"""`AutoBandit`: its rule, the units that it finds, and the noise that it measures."""
