//! Requests that wait for their responses, by call id.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::model::Map;
use crate::protocol::wire::coordinator_rpc::RpcResponse;

enum CallState {
    Waiting(Waker),
    Done(RpcResponse),
}

impl CallState {
    fn complete(&mut self, result: RpcResponse) {
        if let Self::Waiting(waker) = self {
            waker.wake_by_ref();
            *self = Self::Done(result);
        }
    }
}

#[derive(Default)]
pub struct InFlight {
    issued: Cell<u64>,
    calls: RefCell<Map<u64, CallState>>,
}

/// Dropping it abandons the request, whose response is then ignored.
pub struct PendingCall {
    pub call_id: u64,
    in_flight: Rc<InFlight>,
}

impl InFlight {
    pub fn register(self: &Rc<Self>) -> PendingCall {
        let call_id = self.issued.replace(self.issued.get() + 1);
        self.calls.borrow_mut().insert(call_id, CallState::Waiting(Waker::noop().clone()));
        PendingCall { call_id, in_flight: self.clone() }
    }

    pub fn is_awaited(&self, call_id: u64) -> bool {
        matches!(self.calls.borrow().get(&call_id), Some(CallState::Waiting(_)))
    }

    pub fn complete(&self, call_id: u64, result: RpcResponse) {
        if let Some(state) = self.calls.borrow_mut().get_mut(&call_id) {
            state.complete(result);
        }
    }

    pub fn fail_all(&self) {
        self.calls.borrow_mut().values_mut().for_each(|state| state.complete(RpcResponse::Unavailable));
    }
}

impl Future for PendingCall {
    type Output = RpcResponse;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<RpcResponse> {
        match &mut self.in_flight.calls.borrow_mut()[&self.call_id] {
            CallState::Done(result) => Poll::Ready(std::mem::replace(result, RpcResponse::Unavailable)),
            CallState::Waiting(waker) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
        }
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.in_flight.calls.borrow_mut().swap_remove(&self.call_id);
    }
}
