"""The semi-supervised estimator of the joint distribution of two fields."""
