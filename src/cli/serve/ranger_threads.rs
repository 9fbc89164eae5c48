//! The threads that do Ranger's blocking work. They are not pinned, and no shard ever waits for one.

use std::convert::Infallible;
use std::ffi::CString;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use flume::RecvTimeoutError;
use nix::errno::Errno;
use nix::unistd::{Group, User, getgrouplist};

use crate::config::RangerConfig;
use crate::host::Host;
use crate::runtime::{host_name, wall_time};
use crate::security::ranger::{Auditor, Duties, Lookup, Ranger, RangerError, Refresher, Whereabouts};

/// How late the edge of a schedule takes effect, and how exact the times in the audit are.
const TICK: Duration = Duration::from_millis(100);
/// More than one, so that a slow user does not hold up the others.
const LOOKUP_THREADS: usize = 4;
/// How long a start waits for Admin before it goes by the cache.
const FIRST_POLL_PATIENCE: Duration = Duration::from_secs(5);
/// How long a stop waits for the audit's disk.
const AUDIT_PATIENCE: Duration = Duration::from_secs(10);

/// Carries nothing, and is closed when something is over.
#[derive(Clone)]
struct Over(flume::Receiver<Infallible>);

impl Over {
    fn new() -> (flume::Sender<Infallible>, Self) {
        let (sender, receiver) = flume::bounded(0);
        (sender, Self(receiver))
    }

    /// Sleeps for at most `span`, and returns whether it still goes on.
    fn outlasts(&self, span: Duration) -> bool {
        self.0.recv_timeout(span) == Err(RecvTimeoutError::Timeout)
    }
}

/// Dropping it flushes the audit and ends the threads. One that hangs on Admin or a directory is not waited for.
pub struct RangerThreads {
    running: Option<flume::Sender<Infallible>>,
    auditing: Over,
}

/// What the node gets of them.
pub struct StartedRanger {
    pub ranger: Arc<Ranger>,
    first_poll: Over,
}

impl StartedRanger {
    /// Gives Admin a moment to answer, so that a start does not bring back the rights of an old cache.
    pub async fn await_first_poll(&self, host: &Host) {
        if host.until(host.now() + FIRST_POLL_PATIENCE, self.first_poll.0.recv_async()).await.is_none() {
            tracing::warn!("starting before Ranger Admin has answered, with the cached policies if there are any");
        }
    }
}

pub fn start_ranger(config: &RangerConfig) -> Result<(StartedRanger, RangerThreads), RangerError> {
    let whereabouts =
        Whereabouts { host_name: host_name(), zone: jiff::tz::TimeZone::system(), run: fastrand::u128(..) };
    let (ranger, Duties { refresher, lookups, auditor }) = Ranger::open(config, whereabouts)?;
    let [(running, run), (polling, first_poll), (writing, auditing)] = std::array::from_fn(|_| Over::new());

    let (interval, its_run) = (config.poll_interval, run.clone());
    spawn("ranger-poll", move || poll(refresher, interval, polling, &its_run))?;
    let (its_ranger, its_run) = (ranger.clone(), run.clone());
    spawn("ranger-clock", move || keep_time(&its_ranger, &its_run))?;
    for _ in 0..if config.people.has_system_groups { LOOKUP_THREADS } else { 0 } {
        let (ranger, lookups, run) = (ranger.clone(), lookups.clone(), run.clone());
        spawn("ranger-groups", move || look_up(&ranger, &lookups, &run))?;
    }
    if let Some(auditor) = auditor {
        spawn("ranger-audit", move || audit(auditor, writing, &run))?;
    }
    Ok((StartedRanger { ranger, first_poll }, RangerThreads { running: Some(running), auditing }))
}

impl Drop for RangerThreads {
    fn drop(&mut self) {
        self.running.take();
        if self.auditing.outlasts(AUDIT_PATIENCE) {
            tracing::error!("stopping without the last of Ranger's audit, because its disk does not answer");
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), RangerError> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(RangerError::Thread)
}

fn poll(mut refresher: Refresher, interval: Duration, first: flume::Sender<Infallible>, run: &Over) {
    // The first poll has no retries, so that a start without Admin is as quick as any.
    refresher.refresh(wall_time(), &|pause| pause.is_zero() && run.outlasts(pause));
    drop(first);
    while run.outlasts(interval) {
        refresher.refresh(wall_time(), &|pause| run.outlasts(pause));
    }
}

fn keep_time(ranger: &Ranger, run: &Over) {
    let mut last = wall_time();
    while run.outlasts(TICK) {
        let now = wall_time();
        ranger.tick(std::mem::replace(&mut last, now), now);
    }
}

fn audit(mut auditor: Auditor, _writing: flume::Sender<Infallible>, run: &Over) {
    while run.outlasts(TICK) {
        auditor.tick(wall_time());
    }
    auditor.finish(wall_time());
}

fn look_up(ranger: &Ranger, lookups: &flume::Receiver<Lookup>, run: &Over) {
    let next = || {
        let stopped = async { run.0.recv_async().await.ok().map(|never| match never {}) };
        futures_lite::future::block_on(futures_lite::future::or(stopped, async { lookups.recv_async().await.ok() }))
    };
    while let Some(lookup) = next() {
        ranger.look_up(&lookup, wall_time(), system_groups);
    }
}

/// By the name service switch, as `id -Gn` gives them. A name that is no user's has none.
fn system_groups(user: &str) -> io::Result<Vec<String>> {
    let Ok(name) = CString::new(user) else { return Ok(Vec::new()) };
    let Some(account) = found(User::from_name(user))? else { return Ok(Vec::new()) };
    let name_of = |id| Ok(found(Group::from_gid(id))?.map_or_else(|| id.to_string(), |group| group.name));
    let mut groups = getgrouplist(&name, account.gid)?.into_iter().map(name_of).collect::<io::Result<Vec<_>>>()?;
    groups.sort_unstable();
    Ok(groups)
}

/// Some services say "not found" with an error.
fn found<T>(outcome: nix::Result<Option<T>>) -> io::Result<Option<T>> {
    match outcome {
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
    use crate::security::{Operation, Principal, Question, ResourceKind};

    #[test]
    fn a_name_that_is_no_users_has_no_groups() {
        assert_eq!(system_groups("CN=nobody we know").unwrap(), [""; 0]);
        assert_eq!(system_groups("root\0").unwrap(), [""; 0]);
    }

    #[test]
    fn while_admin_hangs_the_cache_decides_by_the_systems_groups_and_a_stop_flushes_the_audit() {
        let (folder, silent) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let item = |group| json!([{"accesses": [{"type": "publish"}], "groups": [group]}]);
        let policy = json!({"resources": {"topic": {"values": ["*"]}}, "policyItems": item("public"), "denyPolicyItems": item("root")});
        let cache = json!({"serviceName": "prod", "policyVersion": 1, "policies": [policy]});
        std::fs::write(folder.path().join("kafka_prod.json"), cache.to_string()).unwrap();
        let (path, address) = (folder.path().display(), silent.local_addr().unwrap());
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
                let _member = started.ranger.admit(&host, principal).await;
                let question =
                    Question { principal, address, operation: Operation::Write, kind: ResourceKind::Topic, name: "t" };
                let verdict = started.ranger.decide(&question, host.wall_time());
                assert_eq!(verdict.is_allowed, is_allowed, "{user}");
                verdict.count();
            }
        });
        drop(threads);
        assert_eq!(std::fs::read_to_string(folder.path().join("audit")).unwrap().lines().count(), 2);
    }
}
