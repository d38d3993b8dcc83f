"""The scoring policies that other schedulers made known, all on one metrics cache."""
