//! Buffers that start out filled with garbage. Their addresses are tracked, so that a test can detect copies.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::machine::Hardware;
use crate::host::{BLOCK, Buffer, Memory, Slice};

/// The start and end address of each live buffer.
#[derive(Default)]
pub struct Buffers(RefCell<BTreeMap<usize, usize>>);

impl Buffers {
    pub fn contain(&self, bytes: &[u8]) -> bool {
        let start = bytes.as_ptr().addr();
        self.0.borrow().range(..=start).next_back().is_some_and(|(_, &end)| start + bytes.len() <= end)
    }
}

struct Tracked {
    bytes: Vec<u8>,
    is_from_read: bool,
    hardware: Rc<Hardware>,
}

// SAFETY: the vector is never resized, and its heap memory stays where it is when the value moves.
unsafe impl Memory for Tracked {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.hardware.buffers.0.borrow_mut().remove(&self.bytes.as_ptr().addr());
    }
}

fn track(hardware: &Rc<Hardware>, bytes: Vec<u8>, is_from_read: bool) -> Buffer {
    let start = bytes.as_ptr().addr();
    hardware.buffers.0.borrow_mut().insert(start, start + bytes.len());
    Buffer::new(Tracked { bytes, is_from_read, hardware: hardware.clone() })
}

pub fn allocate(hardware: &Rc<Hardware>, len: usize) -> Buffer {
    assert!(len > 0);
    let garbage = hardware.executor.random(1..).to_le_bytes();
    let mut bytes = garbage.repeat(len.div_ceil(garbage.len()));
    bytes.truncate(len);
    track(hardware, bytes, false)
}

pub fn share(hardware: &Rc<Hardware>, read: Vec<u8>) -> Slice {
    track(hardware, read, true).freeze()
}

pub fn assert_writable(whole: &Slice) {
    let is_whole = |memory: &Tracked| {
        !memory.is_from_read && memory.bytes.len() == whole.len() && whole.len().is_multiple_of(BLOCK)
    };
    assert!(whole.memory().is_some_and(is_whole), "a write takes a whole allocated buffer");
}
