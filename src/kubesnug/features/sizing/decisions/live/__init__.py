"""The sizes of live pods: what a whole pod should request, and how its containers get there."""
