//! One shard's accounts. Counting touches nothing that another shard does; [`Meter::reconcile`] does all of that.
//!
//! Every byte reaches the ledger in the end, so a stale view can move a throttle but not change the rate.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::account::Account;
use super::ledger::{Key, Ledger, Nanos, TOTALS_MAX};
use super::table::{Flow, Name, Quotas};
use crate::config::QuotaConfig;
use crate::host::{Instant, Signal};
use crate::model::{Map, Timestamp};

const RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
/// An account that has spent this much is reconciled at once, or every shard could spend the whole burst.
const UNREPORTED_MAX: Nanos = 500_000_000;
/// A muted connection keeps its place, though its client may be gone. A longer debt is still owed afterwards.
const THROTTLE_MAX: Duration = Duration::from_secs(600);

pub struct Meter {
    ledger: Arc<Ledger>,
    /// When this shard's clock began, on the ledger's. Later steps of the wall clock do not matter.
    origin: Nanos,
    config: QuotaConfig,
    quotas: RefCell<Quotas>,
    /// Rises whenever `quotas` changes.
    edition: Cell<u64>,
    has_quotas: Cell<bool>,
    accounts: RefCell<Map<Key, Rc<Account>>>,
    urgent: RefCell<Vec<Rc<Account>>>,
    next_round: Cell<Instant>,
    /// How many accounts connections held at the last round. The limit on connections bounds those.
    held: Cell<usize>,
    /// Raised when [`Self::reconcile`] should be called ahead of its deadline.
    pub urgency: Signal,
}

fn nanos(span: Duration) -> Nanos {
    span.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

impl Meter {
    pub fn new(ledger: Arc<Ledger>, config: QuotaConfig, now: Instant, wall_time: Timestamp) -> Self {
        Self {
            ledger,
            origin: nanos(wall_time.since(Timestamp(0)).saturating_sub(now - Instant::default())),
            config,
            quotas: RefCell::default(),
            edition: Cell::new(0),
            has_quotas: Cell::new(false),
            accounts: RefCell::default(),
            urgent: RefCell::default(),
            next_round: Cell::new(now),
            held: Cell::new(0),
            urgency: Signal::default(),
        }
    }

    /// While this is false there is nothing to count.
    #[inline]
    pub fn has_quotas(&self) -> bool {
        self.has_quotas.get()
    }

    /// Says whether they may differ from the last.
    pub fn follow(&self, quotas: &Quotas) -> bool {
        let is_new = !self.quotas.borrow().is_clone_of(quotas);
        if is_new {
            self.quotas.replace(quotas.clone());
            self.has_quotas.set(quotas.iter().len() > 0);
            self.edition.update(|edition| edition + 1);
        }
        is_new
    }

    pub(super) fn edition(&self) -> u64 {
        self.edition.get()
    }

    fn clock(&self, now: Instant) -> Nanos {
        self.origin + nanos(now - Instant::default())
    }

    /// The rate is a part of the key, so that no debt outlives the rate that it was run up under.
    pub(super) fn account(&self, flow: Flow, user: &str, client: &str) -> Option<Rc<Account>> {
        let (entity, rate) = self.quotas.borrow().applying_to(flow, user, client)?;
        let user = (entity.user != Name::Absent).then_some(user);
        let key = self.ledger.key((flow, rate, user, (entity.client != Name::Absent).then_some(client)));
        let open = || {
            let overflow = (entity.client == Name::Default).then(|| self.ledger.key((flow, rate, user, "overflow")));
            let account = Rc::new(Account::new(key, overflow, rate));
            self.hasten(&account);
            account
        };
        Some(self.accounts.borrow_mut().entry(key).or_insert_with(open).clone())
    }

    fn hasten(&self, account: &Rc<Account>) {
        if !account.is_urgent.replace(true) {
            self.urgent.borrow_mut().push(account.clone());
            self.urgency.raise();
        }
    }

    pub(super) fn count(&self, account: &Rc<Account>, now: Instant, bytes: usize) {
        if account.count(self.clock(now), bytes) > UNREPORTED_MAX {
            self.hasten(account);
        }
    }

    /// How long until the account is within its burst again, in the whole milliseconds that a reply can say.
    pub(super) fn throttle(&self, account: &Account, now: Instant) -> Duration {
        let excess = Duration::from_nanos(account.debt(self.clock(now))).saturating_sub(self.config.burst());
        Duration::from_millis(excess.min(THROTTLE_MAX).as_millis() as u64)
    }

    pub(super) fn bytes_per_window(&self, account: &Account) -> usize {
        account.rate.saturating_mul(self.config.window.as_secs()).try_into().unwrap_or(usize::MAX)
    }

    /// When [`Self::reconcile`] is due, unless the shard has no account.
    pub fn next_deadline(&self) -> Option<Instant> {
        (!self.accounts.borrow().is_empty()).then(|| self.next_round.get())
    }

    /// Reconciles the urgent accounts or, from the deadline on, all.
    pub fn reconcile(&self, now: Instant) {
        let (urgent, clock) = (self.urgent.take(), self.clock(now));
        self.find_totals(urgent.iter(), clock);
        for account in urgent {
            account.is_urgent.set(false);
            account.reconcile();
        }
        let mut accounts = self.accounts.borrow_mut();
        let is_crowded = accounts.len() > self.held.get() + TOTALS_MAX;
        if now >= self.next_round.get() || is_crowded {
            self.next_round.set(now + RECONCILE_INTERVAL);
            self.find_totals(accounts.values(), clock);
            // The ledger remembers a debt. It is kept here too, so that a client who comes back meets it at once.
            accounts.retain(|_, account| {
                account.reconcile();
                let is_spared = account.overflow.is_none() || (account.has_own_total() && !is_crowded);
                Rc::strong_count(account) > 1 || (account.debt(clock) > 0 && is_spared)
            });
            self.held.set(accounts.values().filter(|account| Rc::strong_count(account) > 1).count());
        }
    }

    fn find_totals<'a>(&self, accounts: impl Iterator<Item = &'a Rc<Account>>, clock: Nanos) {
        let mut lacking = accounts.filter(|account| !account.has_own_total()).peekable();
        if lacking.peek().is_some() {
            let mut totals = self.ledger.totals();
            totals.sweep(clock);
            lacking.for_each(|account| account.find_total(&mut totals));
        }
    }

    #[cfg(test)]
    pub(super) fn account_count(&self) -> usize {
        self.accounts.borrow().len()
    }
}
