"""Every feature beside its fastest peer. `make suite OPTIONS=--help` lists its options."""
