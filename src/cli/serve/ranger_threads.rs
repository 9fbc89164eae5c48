//! The threads that do Ranger's blocking work. They are not pinned, and no shard ever waits for one.

use std::convert::Infallible;
use std::ffi::CString;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Group, User, getgrouplist};

use super::audit_thread::AuditThread;
use super::completion::Completion;
use crate::config::RangerConfig;
use crate::host::Host;
use crate::runtime::{host_name, wall_time};
use crate::security::ranger::{GroupLookup, ProcessInfo, Ranger, RangerError, RangerWorkers, Refresher};

/// The delay before a schedule boundary takes effect.
const TICK: Duration = Duration::from_millis(100);
/// More than one, so that one slow lookup does not delay the others.
const LOOKUP_THREADS: usize = 4;
/// How long startup waits for Ranger Admin before it uses the cached policies.
const FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it flushes the audit and ends the threads. A thread that hangs on Ranger Admin or a group lookup is not
/// waited for.
pub struct RangerThreads {
    _running: flume::Sender<Infallible>,
    _audit: Option<AuditThread>,
}

/// The node's handle on a started Ranger authorizer.
pub struct StartedRanger {
    pub ranger: Arc<Ranger>,
    first_poll: Completion,
}

impl StartedRanger {
    /// Waits briefly for Ranger Admin, so that a restart does not restore the permissions of a stale cache.
    pub async fn await_first_poll(&self, host: &Host) {
        if host.timeout_at(host.now() + FIRST_POLL_TIMEOUT, self.first_poll.0.recv_async()).await.is_none() {
            tracing::warn!("starting before Ranger Admin has answered, with the cached policies if there are any");
        }
    }
}

pub fn start_ranger(config: &RangerConfig) -> Result<(StartedRanger, RangerThreads), RangerError> {
    let process =
        ProcessInfo { host_name: host_name(), zone: jiff::tz::TimeZone::system(), run_id: fastrand::u128(..) };
    let (ranger, RangerWorkers { refresher, lookups, auditor }) = Ranger::open(config, process)?;
    let [(running, run), (polling, first_poll)] = std::array::from_fn(|_| Completion::new());

    let (interval, its_run) = (config.poll_interval, run.clone());
    spawn("ranger-poll", move || poll(refresher, interval, polling, &its_run))?;
    let (its_ranger, its_run) = (ranger.clone(), run.clone());
    spawn("ranger-clock", move || tick_clock(&its_ranger, &its_run))?;
    for _ in 0..if config.principals.has_system_groups { LOOKUP_THREADS } else { 0 } {
        let (ranger, lookups, run) = (ranger.clone(), lookups.clone(), run.clone());
        spawn("ranger-groups", move || look_up(&ranger, &lookups, &run))?;
    }
    let _audit = auditor.map(AuditThread::start).transpose().map_err(RangerError::Thread)?;
    Ok((StartedRanger { ranger, first_poll }, RangerThreads { _running: running, _audit }))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), RangerError> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(RangerError::Thread)
}

fn poll(mut refresher: Refresher, interval: Duration, first: flume::Sender<Infallible>, run: &Completion) {
    // The first poll has no retries, so that startup is not delayed when Ranger Admin is down.
    refresher.refresh(wall_time(), &|pause| pause.is_zero() && run.is_pending_after(pause));
    drop(first);
    while run.is_pending_after(interval) {
        refresher.refresh(wall_time(), &|pause| run.is_pending_after(pause));
    }
}

fn tick_clock(ranger: &Ranger, run: &Completion) {
    let mut last = wall_time();
    while run.is_pending_after(TICK) {
        let now = wall_time();
        ranger.tick(std::mem::replace(&mut last, now), now);
    }
}

fn look_up(ranger: &Ranger, lookups: &flume::Receiver<GroupLookup>, run: &Completion) {
    let next = || {
        let stopped = async { run.0.recv_async().await.ok().map(|never| match never {}) };
        futures_lite::future::block_on(futures_lite::future::or(stopped, async { lookups.recv_async().await.ok() }))
    };
    while let Some(lookup) = next() {
        ranger.look_up(&lookup, wall_time(), system_groups);
    }
}

/// Looks up a user's groups through NSS, as `id -Gn` does. An unknown user has none.
fn system_groups(user: &str) -> io::Result<Vec<String>> {
    let Ok(name) = CString::new(user) else { return Ok(Vec::new()) };
    let Some(account) = found(User::from_name(user))? else { return Ok(Vec::new()) };
    let name_of = |id| Ok(found(Group::from_gid(id))?.map_or_else(|| id.to_string(), |group| group.name));
    let mut groups = getgrouplist(&name, account.gid)?.into_iter().map(name_of).collect::<io::Result<Vec<_>>>()?;
    groups.sort_unstable();
    Ok(groups)
}

/// Some NSS modules report "not found" as an error.
fn found<T>(result: nix::Result<Option<T>>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        other => Ok(other?),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;
    use crate::config::Config;
    use crate::runtime::tests::on_shard;
    use crate::security::{AccessRequest, Operation, Principal, ResourceType};

    #[test]
    fn a_name_that_is_no_users_has_no_groups() {
        assert_eq!(system_groups("CN=nobody we know").unwrap(), [""; 0]);
        assert_eq!(system_groups("root\0").unwrap(), [""; 0]);
    }

    #[test]
    fn while_admin_hangs_the_cache_decides_by_the_systems_groups_and_a_stop_flushes_the_audit() {
        let (dir, silent) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let item = |group| json!([{"accesses": [{"type": "publish"}], "groups": [group]}]);
        let policy = json!({"resources": {"topic": {"values": ["*"]}}, "policyItems": item("public"), "denyPolicyItems": item("root")});
        let cache = json!({"serviceName": "prod", "policyVersion": 1, "policies": [policy]});
        std::fs::write(dir.path().join("kafka_prod.json"), cache.to_string()).unwrap();
        let (path, address) = (dir.path().display(), silent.local_addr().unwrap());
        let settings = [
            "authorizer.class.name=org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer".into(),
            "ranger.plugin.kafka.service.name=prod".into(),
            format!("ranger.plugin.kafka.policy.rest.url=http://{address}"),
            format!("ranger.plugin.kafka.policy.rest.client.read.timeoutMs={}", i32::MAX),
            format!("ranger.plugin.kafka.policy.cache.dir={path}"),
            format!("ranger.plugin.kafka.audit.file={path}/audit"),
        ];
        let (started, threads) = start_ranger(&Config::load(None, &settings).unwrap().0.ranger.unwrap()).unwrap();
        let _unanswered = silent.accept().unwrap();
        on_shard(move |host| async move {
            for (user, is_allowed) in [("root", false), ("CN=guest", true)] {
                let (principal, address) = (&Principal::user(user), address.ip());
                let _member = started.ranger.resolve_groups(&host, principal).await;
                let question = AccessRequest {
                    principal,
                    address,
                    operation: Operation::Write,
                    kind: ResourceType::Topic,
                    name: "t",
                };
                let decision = started.ranger.decide(&question, host.wall_time());
                assert_eq!(decision.is_allowed, is_allowed, "{user}");
                decision.count();
            }
        });
        drop(threads);
        assert_eq!(std::fs::read_to_string(dir.path().join("audit")).unwrap().lines().count(), 2);
    }
}
