"""Many data sets fitted in lockstep, for `sample_many`."""
