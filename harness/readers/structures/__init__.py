"""Reading structure files."""
