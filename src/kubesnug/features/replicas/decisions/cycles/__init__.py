"""The coming peak of a load that repeats by the hour, the day or the week."""
