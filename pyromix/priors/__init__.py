"""From statistics to parameters. Maximum likelihood is the flat prior."""
