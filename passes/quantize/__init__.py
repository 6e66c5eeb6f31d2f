"""From float, or from a model that marks its rounding, to integer arithmetic."""
