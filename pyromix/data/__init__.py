"""From users' tables to validated rows, and back."""
