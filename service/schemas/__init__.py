"""The bodies of requests and replies, in one module for each resource."""
