"""What darkpy prints: messages, progress bars and tables."""
