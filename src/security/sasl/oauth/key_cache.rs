//! The provider's keys, which all shards share. They are fetched again periodically, and when a token has an unknown key
//! id. While that fails, the last good keys hold.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use super::keys::KeySet;
use super::provider::Provider;
use crate::config::OAuthSource;
use crate::host::{Host, Instant};

/// The least time between the starts of two fetches, however many tokens have unknown key ids.
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(1);
/// After a failure, the next periodic fetch comes this soon.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// How often a login looks whether another shard's fetch has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

enum KeySource {
    File(PathBuf),
    Provider(Provider),
}

#[derive(Default)]
struct CacheState {
    keys: Option<Arc<KeySet>>,
    /// Alive while a fetch is queued or running. There is one at a time, so that a provider that hangs does not fill
    /// the queue in which the node's own logins wait too.
    fetch: Weak<()>,
    /// The start of the latest fetch that has ended.
    last_ended: Option<Instant>,
    is_failing: bool,
}

pub struct KeyCache {
    source: KeySource,
    refresh_interval: Duration,
    state: Mutex<CacheState>,
}

impl KeyCache {
    /// A file must be readable. A provider may be down, so that it cannot keep a node from starting.
    pub async fn open(host: &Host, source: OAuthSource, refresh_interval: Duration) -> Result<Arc<Self>, String> {
        let now = host.now();
        let open = move || {
            let (source, refresh_interval) = match source {
                // Reading it costs next to nothing.
                OAuthSource::File(path) => (KeySource::File(path), Duration::ZERO),
                OAuthSource::Http(endpoint) => (KeySource::Provider(Provider::open(&endpoint)?), refresh_interval),
            };
            let cache = Arc::new(Self { source, refresh_interval, state: Mutex::default() });
            match (cache.read(), &cache.source) {
                (Err(problem), KeySource::File(_)) => return Err(problem),
                (result, _) => cache.on_fetched(now, result),
            }
            Ok(cache)
        };
        host.spawn_blocking_io(open).await
    }

    fn state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().expect("a panic aborts")
    }

    pub fn keys(&self) -> Option<Arc<KeySet>> {
        self.state().keys.clone()
    }

    /// Completes once a fetch that started at `since` or later has ended, with whatever result.
    pub async fn refresh(self: &Arc<Self>, host: &Host, since: Instant) {
        while self.state().last_ended < Some(since) {
            if !self.fetch_after(host, FETCH_INTERVAL_MIN).await {
                host.sleep(POLL_INTERVAL).await;
            }
        }
    }

    pub async fn refresh_if_due(self: &Arc<Self>, host: &Host) {
        let is_failing = self.state().is_failing;
        self.fetch_after(
            host,
            if is_failing { RETRY_INTERVAL.min(self.refresh_interval) } else { self.refresh_interval },
        )
        .await;
    }

    /// Fetches the keys, and returns true, if the last fetch has ended and started at least `interval` ago.
    async fn fetch_after(self: &Arc<Self>, host: &Host, interval: Duration) -> bool {
        let (cache, now, fetch) = (self.clone(), host.now(), Arc::new(()));
        {
            let mut state = self.state();
            let is_early = state.last_ended.is_some_and(|last| now < last || now - last < interval);
            if is_early || state.fetch.strong_count() > 0 {
                return false;
            }
            state.fetch = Arc::downgrade(&fetch);
        }
        host.spawn_blocking_io(move || {
            cache.on_fetched(now, cache.read());
            drop(fetch);
        })
        .await;
        true
    }

    fn read(&self) -> Result<KeySet, String> {
        let (json, name) = match &self.source {
            KeySource::File(path) => {
                (std::fs::read(path).map_err(|error| error.to_string()), path.display().to_string())
            }
            KeySource::Provider(provider) => (provider.get(), provider.url.clone()),
        };
        json.and_then(|json| KeySet::parse(&json))
            .map_err(|problem| format!("cannot get OAuth's keys from {name}: {problem}"))
    }

    fn on_fetched(&self, started: Instant, result: Result<KeySet, String>) {
        let mut state = self.state();
        state.last_ended = Some(started);
        match (std::mem::replace(&mut state.is_failing, result.is_err()), result) {
            (was_failing, Ok(keys)) => {
                state.keys = Some(keys.into());
                was_failing.then(|| tracing::info!("OAuth's keys have been fetched again"));
            }
            (false, Err(problem)) if state.keys.is_some() => tracing::warn!("{problem}; the last good keys hold"),
            (false, Err(problem)) => tracing::warn!("{problem}; every token is refused until that succeeds"),
            (true, Err(_)) => {}
        }
    }
}
