"""Plain C that is copied into generated projects."""
