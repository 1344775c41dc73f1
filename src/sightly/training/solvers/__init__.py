"""The two ways to find a head's weights: gradient descent, and ridge regression."""
