"""Publishing: a dataset as the files of a Hub repository, sent there or written to a folder."""
