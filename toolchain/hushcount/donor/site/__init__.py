"""The donor's page as a static site: building it, and the part that runs in the browser."""
