//! Serves a job's first allocations from memory that the instance already has. The system's
//! allocator would grow the memory, which costs the host more than all the rest of a small job.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::{Cell, UnsafeCell},
    mem::MaybeUninit,
};

const SIZE: usize = 32 * 1024;

struct Heap {
    arena: UnsafeCell<[MaybeUninit<u8>; SIZE]>,
    used: Cell<usize>,
}

// SAFETY: a component has one thread.
unsafe impl Sync for Heap {}

#[global_allocator]
static HEAP: Heap =
    Heap { arena: UnsafeCell::new([MaybeUninit::uninit(); SIZE]), used: Cell::new(0) };

// SAFETY: each part of the arena is handed out once, aligned, and never given to the system.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let arena = self.arena.get().cast::<u8>();
        let start =
            (arena.addr() + self.used.get()).next_multiple_of(layout.align()) - arena.addr();
        if start + layout.size() > SIZE {
            return unsafe { System.alloc(layout) };
        }
        self.used.set(start + layout.size());
        unsafe { arena.add(start) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.holds(block) {
            unsafe { System.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !self.holds(block) {
            return unsafe { System.realloc(block, layout, size) };
        }
        let moved = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if !moved.is_null() {
            unsafe { moved.copy_from_nonoverlapping(block, layout.size().min(size)) };
        }
        moved
    }
}

impl Heap {
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.arena.get().addr()) < SIZE
    }
}
