"""These modules do the work itself: they adapt tasks and run trainings."""
