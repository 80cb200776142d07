"""Results on disk. No file holds a pickle, and none is ever seen half written."""
