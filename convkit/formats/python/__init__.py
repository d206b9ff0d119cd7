"""Python source: files, notebooks and projects, read without running them."""
