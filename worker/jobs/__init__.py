"""The work itself: adapting tasks, and meta-training."""
