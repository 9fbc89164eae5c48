//! One connection's part: the accounts that its bytes go to, and how long it is muted (KIP-219).

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::account::Account;
use super::ledger::Key;
use super::meter::Meter;
use super::table::{Flow, NAME_BYTES_MAX};
use crate::host::Instant;
use crate::security::Principal;

/// What the quotas meant for the client id of the last request.
#[derive(Default)]
struct Terms {
    edition: u64,
    client_id: Box<[u8]>,
    accounts: [Option<Rc<Account>>; 2],
}

#[derive(Clone, Copy)]
struct Mute {
    until: Instant,
    flow: Flow,
    account: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchTurn {
    Serve { bytes_max: usize },
    Throttle(Duration),
}

#[derive(Default)]
pub struct Tally {
    terms: RefCell<Terms>,
    mute: Cell<Option<Mute>>,
    /// Whether its last fetch was throttled. The next is served whatever others have spent meanwhile, or consumers
    /// who share a quota could starve each other.
    has_waited: Cell<bool>,
}

impl Tally {
    fn account(&self, meter: &Meter, flow: Flow, user: &Principal, client_id: &[u8]) -> Option<Rc<Account>> {
        // One byte more keeps a longer id from passing for one that a quota names.
        let client_id = &client_id[..client_id.len().min(NAME_BYTES_MAX + 1)];
        let mut terms = self.terms.borrow_mut();
        if terms.edition != meter.edition() || *terms.client_id != *client_id {
            let client = String::from_utf8_lossy(client_id);
            let accounts = Flow::ALL.map(|flow| meter.account(flow, user.name(), &client));
            *terms = Terms { edition: meter.edition(), client_id: client_id.into(), accounts };
        }
        terms.accounts[flow as usize].clone()
    }

    fn throttle(&self, meter: &Meter, flow: Flow, account: &Account, now: Instant) -> Duration {
        let throttle = meter.throttle(account, now);
        if !throttle.is_zero() {
            self.mute.set(Some(Mute { until: now + throttle, flow, account: account.key }));
        }
        throttle
    }

    /// Counts a request, which is served in any case, and returns its throttle. The clock is read only if a quota
    /// applies.
    pub fn on_produce(
        &self,
        meter: &Meter,
        user: &Principal,
        client_id: &[u8],
        bytes: usize,
        clock: impl FnOnce() -> Instant,
    ) -> Duration {
        let Some(account) = self.account(meter, Flow::Produce, user, client_id) else { return Duration::ZERO };
        let now = clock();
        meter.count(&account, now, bytes);
        self.throttle(meter, Flow::Produce, &account, now)
    }

    /// `None` if no quota applies. Otherwise what is served must be told to [`Self::on_fetched`].
    pub fn on_fetch(&self, meter: &Meter, user: &Principal, client_id: &[u8], now: Instant) -> Option<FetchTurn> {
        let account = self.account(meter, Flow::Fetch, user, client_id)?;
        let throttle =
            if self.has_waited.take() { Duration::ZERO } else { self.throttle(meter, Flow::Fetch, &account, now) };
        if throttle.is_zero() {
            return Some(FetchTurn::Serve { bytes_max: meter.bytes_per_window(&account) });
        }
        self.has_waited.set(true);
        Some(FetchTurn::Throttle(throttle))
    }

    pub fn on_fetched(&self, meter: &Meter, now: Instant, bytes: usize) {
        if let Some(account) = &self.terms.borrow().accounts[Flow::Fetch as usize] {
            meter.count(account, now, bytes);
        }
    }

    #[inline]
    pub fn is_muted(&self) -> bool {
        self.mute.get().is_some()
    }

    /// When the mute ends. It is lifted once that has passed, or the quota behind it has changed.
    pub fn review_mute(&self, meter: &Meter, user: &Principal, now: Instant) -> Option<Instant> {
        let mute = self.mute.take().filter(|mute| now < mute.until)?;
        let client_id = self.terms.borrow().client_id.clone();
        self.account(meter, mute.flow, user, &client_id).filter(|account| account.key == mute.account)?;
        self.mute.set(Some(mute));
        Some(mute.until)
    }
}
