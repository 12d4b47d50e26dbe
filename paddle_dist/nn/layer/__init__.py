"""The Layer base class and the layers built on it."""
