"""A pultruded wide-flange column, in which local and Euler buckling interact. See docs/column.md."""
