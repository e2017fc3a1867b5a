"""PyTorch execution traces and Kineto timelines as one Neo4j graph."""
