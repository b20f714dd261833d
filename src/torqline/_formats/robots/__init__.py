"""Robot files to `Model`, and back."""
