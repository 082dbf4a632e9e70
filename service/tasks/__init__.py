"""Creating and editing tasks."""
