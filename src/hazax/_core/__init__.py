"""What every layer stands on: arrays, checks, compiling, sharding and memory. None of it is public."""
