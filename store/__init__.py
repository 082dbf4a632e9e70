"""What is remembered: tables, migrations, the task state machine, signals and settings."""
