//! Address spaces, the page cache and access to user memory.
