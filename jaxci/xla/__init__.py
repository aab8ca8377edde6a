"""XLA as a dependency: its pins, patches and source trees."""
