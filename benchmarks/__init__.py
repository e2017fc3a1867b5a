"""Speed, measured side by side in one run. Usage: python -m benchmarks"""
