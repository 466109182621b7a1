"""What estimators share: base classes, and checks of parameters and data."""
