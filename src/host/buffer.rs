//! Aligned memory that the disk, the cache and the sockets share without copying.

use std::any::Any;
use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::rc::Rc;

use super::{Budget, Charge, ForeignRef, ForeignRefs};
use crate::model::Map;

/// The unit of direct I/O. It suits disks with sectors of either 512 or 4096 bytes.
pub const BLOCK: usize = 4096;

/// An allocation made by a [`super::Platform`].
///
/// # Safety
///
/// `bytes` must return the same memory for as long as the value lives, wherever the value is moved, and nothing but
/// `bytes_mut` may change that memory.
pub unsafe trait Memory: Any {
    fn bytes(&self) -> &[u8];
    /// Called only on memory from `allocate`, before it is shared.
    fn bytes_mut(&mut self) -> &mut [u8];
}

// SAFETY: nothing here lets the vector grow, so its heap allocation stays where it is.
unsafe impl Memory for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Memory that is still being filled.
pub struct Buffer(Box<dyn Memory>);

impl Buffer {
    pub fn new(memory: impl Memory) -> Self {
        Self(Box::new(memory))
    }

    pub fn freeze(self) -> Slice {
        let shared = Rc::new(SharedBuffer { memory: self.0, holders: Cell::new(0), charge: Cell::new(None) });
        Slice { bytes: NonNull::from(shared.memory.bytes()), shared }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }
}

struct SharedBuffer {
    memory: Box<dyn Memory>,
    holders: Cell<usize>,
    charge: Cell<Option<Charge>>,
}

/// A range of a frozen buffer. It keeps the whole buffer alive.
#[derive(Clone)]
pub struct Slice {
    shared: Rc<SharedBuffer>,
    bytes: NonNull<[u8]>,
}

impl Slice {
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { shared: self.shared.clone(), bytes: NonNull::from(&self[range]) }
    }

    /// The size of the buffer that this slice keeps alive.
    pub fn footprint(&self) -> usize {
        self.shared.memory.bytes().len()
    }

    /// The underlying allocation, for the platform that made it.
    #[cfg(test)]
    pub fn memory<M: Memory>(&self) -> Option<&M> {
        (&*self.shared.memory as &dyn Any).downcast_ref()
    }

    /// Charges the whole buffer to `budget`, once, for as long as any [`ChargedSlice`] of it exists.
    pub fn charge_to(self, budget: &Budget) -> ChargedSlice {
        if self.shared.holders.replace(self.shared.holders.get() + 1) == 0 {
            self.shared.charge.set(Some(budget.charge(self.footprint())));
        }
        ChargedSlice(self)
    }
}

impl Deref for Slice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `bytes` lies within `shared.memory`, which we keep alive, and which by the contract of `Memory`
        // neither moves nor changes now that nobody can call `bytes_mut`.
        unsafe { self.bytes.as_ref() }
    }
}

/// A slice queued for a slow reader. The whole buffer that it keeps alive is charged to a budget.
pub struct ChargedSlice(Slice);

impl ChargedSlice {
    pub fn uncharged(&self) -> &Slice {
        &self.0
    }
}

impl Clone for ChargedSlice {
    fn clone(&self) -> Self {
        self.0.shared.holders.update(|holders| holders + 1);
        Self(self.0.clone())
    }
}

impl Deref for ChargedSlice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for ChargedSlice {
    fn drop(&mut self) {
        let shared = &self.0.shared;
        if shared.holders.replace(shared.holders.get() - 1) == 1 {
            shared.charge.set(None);
        }
    }
}

/// Slices on their way to another shard, which reads their bytes in place.
pub struct ForeignSlices {
    buffers: Vec<ForeignBuffer>,
    /// Each slice's index in `buffers`, and its range there.
    ranges: Vec<(usize, Range<usize>)>,
}

impl ForeignSlices {
    pub fn new<'a>(owner: &ForeignRefs, slices: impl Iterator<Item = &'a Slice>) -> Self {
        let mut buffers = Map::default();
        let locate = |slice: &Slice| {
            let (whole, entry) = (slice.shared.memory.bytes(), buffers.entry(Rc::as_ptr(&slice.shared)));
            let (index, start) = (entry.index(), slice.as_ptr().addr() - whole.as_ptr().addr());
            entry.or_insert_with(|| ForeignBuffer {
                bytes: whole.into(),
                _owner: owner.share(slice.shared.clone(), false),
            });
            (index, start..start + slice.len())
        };
        let ranges = slices.map(locate).collect();
        Self { buffers: buffers.into_values().collect(), ranges }
    }

    /// The slices have the footprints of the original ones.
    pub fn into_slices(self) -> impl Iterator<Item = Slice> {
        let buffers: Vec<_> = self.buffers.into_iter().map(|buffer| Buffer::new(buffer).freeze()).collect();
        self.ranges.into_iter().map(move |(index, range)| buffers[index].slice(range))
    }
}

/// A frozen buffer of another shard.
struct ForeignBuffer {
    bytes: NonNull<[u8]>,
    _owner: ForeignRef,
}

// SAFETY: the bytes of a frozen buffer never change, so any thread may read them.
unsafe impl Send for ForeignBuffer {}

// SAFETY: `_owner` keeps the frozen buffer alive, even if its shard ends.
unsafe impl Memory for ForeignBuffer {
    fn bytes(&self) -> &[u8] {
        // SAFETY: as above.
        unsafe { self.bytes.as_ref() }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        unreachable!("the buffer is frozen")
    }
}
