//! What other brokers ask of this one for transactions.

use std::rc::Rc;

use super::Api;
use crate::host::LocalFuture;
use crate::relay::{EnlistRefusal, Enlistment, MarkerOutcome, Marking, Server};

impl Server for Api {
    fn mark(self: Rc<Self>, marking: Marking) -> LocalFuture<'static, Vec<MarkerOutcome>> {
        Box::pin(std::future::ready(vec![MarkerOutcome::Retry; marking.partitions.len()]))
    }

    fn enlist(self: Rc<Self>, enlistment: Enlistment) -> LocalFuture<'static, Vec<Result<(), EnlistRefusal>>> {
        Box::pin(enlist(self, enlistment))
    }
}

async fn enlist(_api: Rc<Api>, enlistment: Enlistment) -> Vec<Result<(), EnlistRefusal>> {
    vec![Err(EnlistRefusal::Unavailable); enlistment.partitions.len()]
}
