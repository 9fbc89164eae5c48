//! Injects random faults, and clears each after a while. A fault that loses data must first be allowed by
//! [`LossModel`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use super::checker::Check;
use super::client::{Client, assert_check};
use super::corruption;
use super::losses::{LossKind, LossModel};
use super::shape::{LOG_DIRS, PARTITIONS, one_of};
use super::workload::{self, Workload};
use crate::host::Instant;
use crate::model::NodeId;
use crate::testing::scenarios::cluster::Cluster;
use crate::testing::scenarios::cluster::harness::machine_of;
use crate::testing::scenarios::server::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Isolate,
    /// Cuts either all inbound or all outbound traffic of the node.
    IsolateOneWay,
    Cut,
    CutOneWay,
    CutClients,
    Delay,
    Reset,
    Freeze,
    JumpClock,
    Kill,
    KillAll,
    Terminate,
    FailWrites,
    FillDisk,
    /// Short transfers, EAGAIN and EINTR.
    InterruptDisk,
    Lose(LossKind),
    Reassign,
    ElectPreferred,
    MoveToLogDir,
}

/// Faults listed twice are twice as likely.
const FAULTS: [Fault; 32] = {
    use Fault::*;
    [
        Isolate,
        Isolate,
        IsolateOneWay,
        Cut,
        CutOneWay,
        CutClients,
        Delay,
        Reset,
        Freeze,
        JumpClock,
        Kill,
        Kill,
        KillAll,
        Terminate,
        FailWrites,
        FillDisk,
        Lose(LossKind::Power),
        Lose(LossKind::Power),
        Lose(LossKind::PowerEverywhere),
        Lose(LossKind::Wipe),
        Lose(LossKind::Byte),
        Lose(LossKind::ByteEverywhere),
        Lose(LossKind::Fsync),
        Lose(LossKind::Mount),
        Lose(LossKind::Reads),
        Lose(LossKind::FailLogDir),
        Lose(LossKind::ToggleLogDir),
        MoveToLogDir,
        MoveToLogDir,
        InterruptDisk,
        Reassign,
        ElectPreferred,
    ]
};

#[derive(Debug)]
enum Remedy {
    Heal(String, String),
    Thaw(NodeId),
    ClearDiskFaults(NodeId),
    ServiceDisk(NodeId, &'static str),
}

pub struct Faults {
    rng: Rng,
    /// Each run uses only some kinds of fault, so that their effects are not masked by the others.
    kinds: Vec<Fault>,
    remedies: Vec<(Instant, Remedy)>,
    /// When each stopped node may be restarted.
    down_until: BTreeMap<NodeId, Instant>,
    broken_disks: BTreeSet<NodeId>,
    /// The nodes with a broken disk whose data loss may not have happened yet. No other node may lose data meanwhile.
    losing: BTreeSet<NodeId>,
    /// The nodes whose current process is allowed to exit with an error.
    may_fail: BTreeSet<NodeId>,
    pub losses: LossModel,
}

impl Faults {
    pub fn new(mut rng: Rng, losses: LossModel) -> Self {
        let mut kinds = FAULTS.to_vec();
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(3..=FAULTS.len()));
        let (remedies, down_until, broken_disks, losing, may_fail) = Default::default();
        Self { rng, kinds, remedies, down_until, broken_disks, losing, may_fail, losses }
    }

    pub fn may_jump_clocks(&self) -> bool {
        self.kinds.contains(&Fault::JumpClock)
    }

    /// Injects faults for `duration`, and then schedules all remaining remedies immediately.
    pub async fn inject_for(
        &mut self,
        cluster: &mut Cluster,
        workload: &Workload,
        client: &mut Client,
        duration: Duration,
    ) {
        let host = cluster.host();
        let (end, mut next_fault) = (host.now() + duration, host.now());
        while host.now() < end {
            if host.now() >= next_fault {
                let (fault, node) = (one_of(&mut self.rng, &self.kinds), one_of(&mut self.rng, &cluster.nodes()));
                let is_allowed = match fault {
                    Fault::Lose(_) if cluster.brokers().len() > 1 && !self.losing.is_empty() => false,
                    Fault::Lose(loss) => self.losses.admit(cluster, client, loss, node).await,
                    _ => true,
                };
                if is_allowed {
                    self.inject(cluster, workload, fault, node);
                }
                next_fault = host.now() + self.random_duration(&[10, 300, 1200]);
            }
            self.supervise(cluster);
            host.sleep_until(next_fault.min(host.now() + self.random_duration(&[40]))).await;
        }
        tracing::info!("the faults end");
        self.remedies.iter_mut().for_each(|(at, _)| *at = Instant::default());
        self.down_until.clear();
    }

    /// A random duration of up to one of `scales` milliseconds.
    fn random_duration(&mut self, scales: &[u64]) -> Duration {
        let scale = one_of(&mut self.rng, scales);
        Duration::from_micros(self.rng.u64(..scale * 1000))
    }

    fn inject(&mut self, cluster: &mut Cluster, workload: &Workload, fault: Fault, node: NodeId) {
        let duration = self.random_duration(&[50, 600, 2000]);
        let until = cluster.host().now() + duration;
        tracing::info!("fault: {fault:?} of node {node} for {duration:.1?}");
        match fault {
            Fault::Freeze if cluster[node].is_running() => {
                cluster[node].freeze();
                self.remedies.push((until, Remedy::Thaw(node)));
            }
            Fault::JumpClock => cluster[node].machine.jump_clock(self.rng.i64(-100_000..100_000)),
            Fault::Kill => self.kill(cluster, node, until),
            Fault::KillAll => cluster.nodes().into_iter().for_each(|node| self.take_down(cluster, node, Self::kill)),
            Fault::Terminate if cluster[node].is_running() => {
                cluster[node].terminate();
                self.may_fail.insert(node);
                self.down_until.insert(node, until);
            }
            Fault::Freeze | Fault::Terminate => {}
            Fault::FailWrites | Fault::FillDisk => {
                let machine = &cluster[node].machine;
                match fault {
                    Fault::FailWrites => machine.fail_writes(true),
                    _ => machine.set_capacity(Some(machine.used_bytes() + self.rng.u64(..50_000))),
                }
                self.break_disk(node, until);
            }
            Fault::InterruptDisk => {
                cluster[node].machine.interrupt_disk(Some(one_of(&mut self.rng, &[3, 20])));
                self.remedies.push((until, Remedy::ClearDiskFaults(node)));
                // Most reads happen during startup.
                if self.rng.bool() {
                    self.kill(cluster, node, Instant::default());
                }
            }
            Fault::Lose(loss) => self.lose(cluster, loss, node, until),
            Fault::Reassign => workload.spawn(workload::reassign),
            Fault::MoveToLogDir => workload.spawn(workload::move_to_log_dirs),
            Fault::ElectPreferred => workload.spawn(workload::elect_preferred),
            _ => self.disturb_network(cluster, fault, node, until),
        }
    }

    fn break_disk(&mut self, node: NodeId, until: Instant) {
        self.broken_disks.insert(node);
        self.may_fail.insert(node);
        self.remedies.push((until, Remedy::ClearDiskFaults(node)));
    }

    fn disturb_network(&mut self, cluster: &Cluster, fault: Fault, node: NodeId, until: Instant) {
        let mut peers: Vec<_> = cluster.nodes().into_iter().filter(|&other| other != node).map(machine_of).collect();
        self.rng.shuffle(&mut peers);
        match fault {
            Fault::Isolate | Fault::IsolateOneWay => {}
            Fault::CutClients => peers = vec![workload::MACHINE.into()],
            Fault::Cut | Fault::CutOneWay => peers.truncate(1),
            _ => {
                peers.push(workload::MACHINE.into());
                peers.retain(|_| self.rng.bool());
            }
        }
        let ways = match fault {
            Fault::Isolate | Fault::Cut | Fault::Reset => [true, true],
            Fault::IsolateOneWay | Fault::CutOneWay => one_of(&mut self.rng, &[[true, false], [false, true]]),
            _ => one_of(&mut self.rng, &[[true, false], [false, true], [true, true]]),
        };
        let (own, delay) = (machine_of(node), self.random_duration(&[5, 50, 400]));
        tracing::info!("  with {peers:?}, [out, in] = {ways:?}");
        if fault == Fault::Reset {
            return peers.iter().for_each(|peer| cluster.world.reset(&own, peer));
        }
        for peer in &peers {
            for ((from, to), _) in [(&own, peer), (peer, &own)].into_iter().zip(ways).filter(|(_, is_hit)| *is_hit) {
                match fault {
                    Fault::Delay => cluster.world.route(from, to).delay(delay),
                    _ => cluster.world.route(from, to).cut(),
                }
                self.remedies.push((until, Remedy::Heal(from.clone(), to.clone())));
            }
        }
    }

    fn lose(&mut self, cluster: &mut Cluster, loss: LossKind, node: NodeId, until: Instant) {
        match loss {
            LossKind::Power => self.cut_power(cluster, node, until),
            LossKind::PowerEverywhere => {
                cluster.nodes().into_iter().for_each(|node| self.take_down(cluster, node, Self::cut_power));
            }
            LossKind::Wipe => {
                self.kill(cluster, node, until);
                if self.rng.bool() { cluster[node].wipe() } else { cluster[node].wipe_dir(LOG_DIRS[0]) }
            }
            LossKind::FailLogDir => {
                let dir = one_of(&mut self.rng, &LOG_DIRS[1..]);
                // A directory that the node has not used yet would fail its startup.
                if cluster[node].is_serving() && cluster[node].config.log_dirs.contains(&dir.into()) {
                    tracing::info!("  at {dir}");
                    cluster[node].machine.fail_dir(Some(dir.as_ref()));
                    self.losing.insert(node);
                    self.may_fail.insert(node);
                    self.broken_disks.insert(node);
                    self.remedies
                        .push((until + Duration::from_millis(self.rng.u64(..1500)), Remedy::ServiceDisk(node, dir)));
                    self.maybe_kill_others(cluster, node, until);
                }
            }
            LossKind::ToggleLogDir => {
                self.kill(cluster, node, until);
                toggle_log_dir(&mut cluster[node], one_of(&mut self.rng, &LOG_DIRS[1..]));
            }
            LossKind::Byte => {
                self.kill(cluster, node, until);
                corruption::flip_any_byte(&mut self.rng, &cluster[node]);
            }
            LossKind::ByteEverywhere => {
                let (partition, mut taken) = (one_of(&mut self.rng, &PARTITIONS[..3]), Vec::new());
                for node in cluster.brokers() {
                    self.take_down(cluster, node, Self::kill);
                    corruption::flip_another_batch(&mut self.rng, &cluster[node], partition, &mut taken);
                }
            }
            LossKind::Reads => {
                corruption::fail_some_reads(&mut self.rng, &cluster[node]);
                self.losing.insert(node);
                self.break_disk(node, until);
            }
            LossKind::Fsync => {
                cluster[node].machine.fail_next_sync();
                self.losing.insert(node);
                self.break_disk(node, until);
                self.maybe_kill_others(cluster, node, until);
            }
            LossKind::Mount => {
                self.take_down(cluster, node, Self::kill);
                cluster[node].machine.remount();
                self.maybe_kill_others(cluster, node, until);
            }
        }
    }

    /// A replica that has lost writes is a leader candidate only if the intact replicas are down.
    fn maybe_kill_others(&mut self, cluster: &mut Cluster, node: NodeId, until: Instant) {
        if self.rng.bool() {
            let others = cluster.brokers().into_iter().filter(|&other| other != node);
            others.for_each(|other| self.kill(cluster, other, until));
        }
    }

    fn take_down(&mut self, cluster: &mut Cluster, node: NodeId, how: fn(&mut Self, &mut Cluster, NodeId, Instant)) {
        let until = cluster.host().now() + self.random_duration(&[50, 600]);
        how(self, cluster, node, until);
    }

    fn kill(&mut self, cluster: &mut Cluster, node: NodeId, until: Instant) {
        self.check_exit(cluster, node);
        if cluster[node].is_running() {
            cluster[node].kill();
        }
        self.down_until.insert(node, until);
    }

    fn cut_power(&mut self, cluster: &mut Cluster, node: NodeId, until: Instant) {
        self.check_exit(cluster, node);
        cluster[node].cut_power();
        self.down_until.insert(node, until);
    }

    fn check_exit(&self, cluster: &Cluster, node: NodeId) {
        let Some(failure) = cluster[node].failure() else { return };
        if failure.contains("input/output error") && cluster[node].machine.stats().read_errors > 0 {
            // Startup fails if it must scan a bad block, until an operator repairs the disk.
            cluster[node].machine.clear_read_errors();
        } else if !self.may_fail.contains(&node) {
            assert_check(Check::NodesRun.fails(format_args!("node {node} ended: {failure}")));
        }
    }

    /// Applies the remedies that are due, and restarts stopped nodes as a process supervisor would.
    pub fn supervise(&mut self, cluster: &mut Cluster) {
        let now = cluster.host().now();
        while let Some(due) = self.remedies.iter().position(|(at, _)| *at <= now) {
            let (_, remedy) = self.remedies.remove(due);
            tracing::info!("remedy: {remedy:?}");
            match remedy {
                Remedy::Heal(from, to) => {
                    // After a long outage, TCP may have timed out.
                    if self.rng.u8(..5) == 0 {
                        cluster.world.reset(&from, &to);
                    }
                    cluster.world.route(&from, &to).heal();
                }
                Remedy::Thaw(node) if cluster[node].is_running() => cluster[node].thaw(),
                Remedy::Thaw(_) => {}
                Remedy::ClearDiskFaults(node) => {
                    cluster[node].machine.clear_disk_faults();
                    // A bad block stays bad until a repair replaces its file, which requires another replica.
                    if cluster.brokers().len() == 1 {
                        cluster[node].machine.clear_read_errors();
                    }
                    if !self.is_disk_dead(node) {
                        self.losing.remove(&node);
                        self.broken_disks.remove(&node);
                    }
                }
                Remedy::ServiceDisk(node, dir) => self.service_disk(cluster, node, dir),
            }
        }
        for node in cluster.nodes() {
            if cluster[node].is_serving() && cluster[node].log_dirs.has_offline() && !self.broken_disks.contains(&node)
            {
                tracing::info!("remedy: restart node {node}, which has an offline log directory");
                self.kill(cluster, node, now);
                cluster[node].machine.clear_read_errors();
            }
            if !cluster[node].is_running() && self.down_until.get(&node).is_none_or(|&until| until <= now) {
                self.restart(cluster, node);
            }
        }
    }

    fn is_disk_dead(&self, node: NodeId) -> bool {
        self.remedies.iter().any(|(_, remedy)| matches!(remedy, Remedy::ServiceDisk(other, _) if *other == node))
    }

    /// Stops the node, and repairs, replaces or removes the disk.
    fn service_disk(&mut self, cluster: &mut Cluster, node: NodeId, dir: &str) {
        self.take_down(cluster, node, Self::kill);
        cluster[node].machine.fail_dir(None);
        match self.rng.u8(..3) {
            0 => cluster[node].machine.remount(),
            1 => cluster[node].wipe_dir(dir),
            _ => toggle_log_dir(&mut cluster[node], dir),
        }
        self.remedies.push((cluster.host().now(), Remedy::ClearDiskFaults(node)));
    }

    fn restart(&mut self, cluster: &mut Cluster, node: NodeId) {
        self.check_exit(cluster, node);
        let server = &mut cluster[node];
        if self.rng.u8(..5) == 0 {
            server.config.cores = Some(self.rng.u16(1..=2));
        }
        let after = server.failure().map(|failure| format!(", after: {failure}")).unwrap_or_default();
        tracing::info!("remedy: start node {node} with {:?} cores{after}", server.config.cores);
        server.boot();
        self.down_until.insert(node, server.host().now() + Duration::from_millis(100));
        if self.broken_disks.contains(&node) {
            self.may_fail.insert(node);
        } else {
            self.may_fail.remove(&node);
        }
    }
}

fn toggle_log_dir(server: &mut Server, dir: &str) {
    let dirs = &mut server.config.log_dirs;
    match dirs.iter().position(|it| it == Path::new(dir)) {
        Some(at) => _ = dirs.remove(at),
        None => dirs.push(dir.into()),
    }
    tracing::info!("  log.dirs is now {dirs:?}");
}
