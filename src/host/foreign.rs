//! Lets another shard keep a value of this one alive, as Seastar's `foreign_ptr` does.

use std::any::Any;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::thread::{self, ThreadId};

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;

/// A reference that only its own thread may drop. Dropped anywhere else, it is leaked.
struct ThreadBound(ManuallyDrop<Rc<dyn Any>>);

// SAFETY: nothing is done with the reference but `DropQueue::drop_all`, which checks the thread.
unsafe impl Send for ThreadBound {}

/// It has at most one entry for each [`ForeignRef`] that was made.
struct DropQueue {
    owner: ThreadId,
    references: SegQueue<ThreadBound>,
    collector: AtomicWaker,
}

impl DropQueue {
    fn drop_all(&self) {
        if !self.references.is_empty() && thread::current().id() == self.owner {
            std::iter::from_fn(|| self.references.pop()).for_each(|it| drop(ManuallyDrop::into_inner(it.0)));
        }
    }
}

impl Drop for DropQueue {
    fn drop(&mut self) {
        self.drop_all();
    }
}

/// The owner's side, which stays on its thread.
pub struct ForeignRefs(Arc<DropQueue>, PhantomData<Rc<()>>);

impl Default for ForeignRefs {
    fn default() -> Self {
        let (references, collector) = Default::default();
        Self(Arc::new(DropQueue { owner: thread::current().id(), references, collector }), PhantomData)
    }
}

impl ForeignRefs {
    /// The value lives at least until the result is dropped. Unless `wakes_owner`, it then waits for the next
    /// [`Self::collect`] that happens for another reason.
    pub fn share(&self, value: Rc<dyn Any>, wakes_owner: bool) -> ForeignRef {
        ForeignRef { value: Some(ThreadBound(ManuallyDrop::new(value))), queue: self.0.clone(), wakes_owner }
    }

    /// Drops the references that other shards are done with.
    pub fn collect(&self) {
        self.0.drop_all();
    }

    /// Like [`Self::collect`], for the one task that is woken for more.
    pub fn poll_collect(&self, cx: &Context<'_>) {
        self.0.collector.register(cx.waker());
        self.collect();
    }
}

/// May be sent to any thread, and dropped there. It gives no access to the value.
pub struct ForeignRef {
    value: Option<ThreadBound>,
    queue: Arc<DropQueue>,
    wakes_owner: bool,
}

impl Drop for ForeignRef {
    fn drop(&mut self) {
        self.queue.references.push(self.value.take().expect("it is dropped once"));
        if self.wakes_owner {
            self.queue.collector.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drop_on_another_thread(reference: ForeignRef) {
        thread::spawn(|| drop(reference)).join().unwrap();
    }

    #[test]
    fn only_the_owner_drops_a_value_and_after_its_end_nobody_does() {
        let (owner, value) = (ForeignRefs::default(), Rc::new(7));
        let (early, late) = (owner.share(value.clone(), false), owner.share(value.clone(), false));
        drop_on_another_thread(early);
        assert_eq!(Rc::strong_count(&value), 3);
        owner.collect();
        assert_eq!(Rc::strong_count(&value), 2);
        drop(owner);
        drop_on_another_thread(late);
        assert_eq!(Rc::strong_count(&value), 2);
    }
}
