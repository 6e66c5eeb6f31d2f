"""What the platforms share of moving layers to their accelerators."""
