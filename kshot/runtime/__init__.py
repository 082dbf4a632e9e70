"""What the service and the workers share: settings, logs, events and loaded models."""
