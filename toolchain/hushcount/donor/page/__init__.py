"""`donate`: a page on the donor's own computer, over the steps behind `collect`."""
