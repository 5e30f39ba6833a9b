"""Which jobs a sweep has, how they form batches, and which devices can run them."""
