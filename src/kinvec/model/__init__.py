"""`Model` and its subclasses, query results, and the `.kinvec` file format."""
