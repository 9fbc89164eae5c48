//! The requests besides Produce and Fetch, as tables of cases.
//!
//! A request that changes state is timed in a cycle with those that undo the change, because a broker may do the work
//! of one while it answers the next.

mod cluster;
mod fixture;
mod groups;
mod security;
mod topics;
mod transactions;

use anyhow::{Result, ensure};

pub use fixture::Fixture;

/// Kafka describes no more partitions in one response.
const SIZE_MAX: u16 = 2000;

/// Sends one or more requests and checks their responses. It can be repeated any number of times.
pub type Cycle = Box<dyn FnMut(&mut Fixture) -> Result<()>>;

/// A name, and what prepares the cycle before each turn.
pub type Case = (&'static str, fn(&mut Fixture) -> Result<Cycle>);

/// Sends a request, checks the error codes in its response as `check_each!` does, and returns the response.
macro_rules! call {
    ($fixture:expr, $request:expr $(=> $($list:ident).+)?) => {{
        let request = &$request;
        let (name, response) = ($crate::requests::name_of(request), $fixture.call(request)?);
        $crate::client::check_each!(name, response $(, $($list).+)?);
        response
    }};
}
use call;

/// The cycle of these requests, which are built once.
macro_rules! cycle {
    ($request:expr $(=> $($list:ident).+)? $(, $($rest:tt)+)?) => {{
        let request = $request;
        let first = move |fixture: &mut $crate::requests::Fixture| {
            $crate::requests::call!(fixture, request $(=> $($list).+)?);
            anyhow::Ok(())
        };
        $(
            let mut rest = $crate::requests::cycle!($($rest)+);
            let first = move |fixture: &mut $crate::requests::Fixture| first(fixture).and_then(|()| rest(fixture));
        )?
        Box::new(first) as $crate::requests::Cycle
    }};
}
use cycle;

fn name_of<R>(_: &R) -> &'static str {
    std::any::type_name::<R>().rsplit("::").next().unwrap_or_default()
}

/// Those that leave the most work behind come last.
pub fn cases() -> impl Iterator<Item = Case> {
    [cluster::CASES, groups::CASES, security::CASES, transactions::CASES, topics::CASES].into_iter().flatten().copied()
}

pub fn check(size: u16, only: &[String]) -> Result<()> {
    ensure!(size <= SIZE_MAX, "size is {size}, and may be {SIZE_MAX} at most");
    let names: Vec<_> = cases().map(|(name, _)| name).collect();
    for name in only {
        ensure!(names.contains(&name.as_str()), "there is no request {name:?}, but there are {names:?}");
    }
    Ok(())
}
