"""What every request passes through: access, admission, body parsing and errors."""
