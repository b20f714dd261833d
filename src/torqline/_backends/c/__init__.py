"""A recorded function as C99."""
