"""The study's side: an HTTP service that hands out the lock and takes reports."""
