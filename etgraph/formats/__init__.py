"""Files to model: discovery, unpacking, repair, and one reader per format."""
