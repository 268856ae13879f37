"""Other leaderboards' submission formats."""
