//! A list of the slabs or arenas that have room, linked through their own headers.

use core::ptr::NonNull;

/// A header.
pub struct Node<T> {
    previous: Option<NonNull<Self>>,
    next: Option<NonNull<Self>>,
    listed: bool,
    pub value: T,
}

impl<T> Node<T> {
    pub const fn new(value: T) -> Self {
        Self {
            previous: None,
            next: None,
            listed: false,
            value,
        }
    }
}

/// The list. Whoever holds it may use every node that belongs to it, listed or not.
pub struct List<T>(Option<NonNull<Node<T>>>);

// SAFETY: the nodes are reached only by the list's holder.
unsafe impl<T> Send for List<T> {}

impl<T> List<T> {
    pub const fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn first(&self) -> Option<NonNull<Node<T>>> {
        self.0
    }

    /// Lists `node` first, unless it is listed.
    ///
    /// # Safety
    /// The node is valid and belongs to this list.
    #[inline]
    pub unsafe fn insert(&mut self, mut node: NonNull<Node<T>>) {
        // SAFETY: the caller's promise, which was also made for each listed node.
        unsafe {
            if !core::mem::replace(&mut node.as_mut().listed, true) {
                let next = self.0.replace(node);
                (node.as_mut().previous, node.as_mut().next) = (None, next);
                next.inspect(|next| (*next.as_ptr()).previous = Some(node));
            }
        }
    }

    /// # Safety
    /// The node is on this list.
    #[inline]
    pub unsafe fn remove(&mut self, mut node: NonNull<Node<T>>) {
        // SAFETY: the caller's promise, which was also made for each listed node.
        unsafe {
            let Node {
                previous,
                next,
                listed,
                ..
            } = node.as_mut();
            *listed = false;
            next.inspect(|next| (*next.as_ptr()).previous = *previous);
            match previous {
                Some(previous) => previous.as_mut().next = *next,
                None => self.0 = *next,
            }
        }
    }

    /// Whether `node`, which is listed, has company.
    ///
    /// # Safety
    /// The node is on this list.
    #[inline]
    pub unsafe fn has_other_than(&self, node: NonNull<Node<T>>) -> bool {
        // SAFETY: the caller's promise.
        self.0 != Some(node) || unsafe { node.as_ref() }.next.is_some()
    }
}
