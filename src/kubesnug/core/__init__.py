"""Plain data, the columnar snapshot, forecast and risk, actions and reasons. No I/O."""
