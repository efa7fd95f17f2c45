"""The EM loop, the search around it, and the Pyro programs. All work on plain parameters."""
