from hushcount.printing import print_json, print_table

__all__ = ["print_json", "print_table"]
