"""The HTTP routes. Each checks, calls one function, and shapes the reply."""
