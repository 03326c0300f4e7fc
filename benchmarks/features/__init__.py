"""Each public feature beside its fastest peer. One module an area, each with `rows()`."""
