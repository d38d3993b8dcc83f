"""A plan for terminals, scripts, spreadsheets, browsers and Git."""
