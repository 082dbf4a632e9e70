"""Reading users' files and folders."""
