//! The Pager: allocates frames, binds and unbinds them, and feeds the heap.
