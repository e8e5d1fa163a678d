"""Work out which programs a shell script would start, on the grammar of tree-sitter-bash."""
