"""From typed options to a config that is fitted to the data and ready to run."""
