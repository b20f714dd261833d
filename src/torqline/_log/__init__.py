"""The `Log`, and the functions that clean, differentiate and check its arrays."""
