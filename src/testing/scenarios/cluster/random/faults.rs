//! Breaks things at random, and mends each after a while. Whatever loses data must first be allowed by [`Losses`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::checker::Check;
use super::client::{Client, uphold};
use super::corruption;
use super::losses::{Loss, Losses};
use super::shape::{PARTITIONS, one_of};
use super::workload::{self, Workload};
use crate::host::Instant;
use crate::model::NodeId;
use crate::testing::scenarios::cluster::Cluster;
use crate::testing::scenarios::cluster::harness::machine_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Isolate,
    /// Nothing reaches the node, or nothing leaves it.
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
    Lose(Loss),
    Reassign,
    ElectPreferred,
}

/// Those that are named twice come twice as often.
const FAULTS: [Fault; 28] = {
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
        Lose(Loss::Power),
        Lose(Loss::Power),
        Lose(Loss::PowerEverywhere),
        Lose(Loss::Folder),
        Lose(Loss::Byte),
        Lose(Loss::ByteEverywhere),
        Lose(Loss::Fsync),
        Lose(Loss::Mount),
        Lose(Loss::Reads),
        InterruptDisk,
        Reassign,
        ElectPreferred,
    ]
};

#[derive(Debug)]
enum Remedy {
    Heal(String, String),
    Thaw(NodeId),
    MendDisk(NodeId),
}

pub struct Faults {
    rng: Rng,
    /// A run has only some kinds, so that the others do not drown out what they lead to.
    kinds: Vec<Fault>,
    remedies: Vec<(Instant, Remedy)>,
    /// When a node that does not run may start again.
    down_until: BTreeMap<NodeId, Instant>,
    broken_disks: BTreeSet<NodeId>,
    /// Those among them whose loss may be yet to come, so that no other node may have one.
    losing: BTreeSet<NodeId>,
    /// The nodes whose present process has a reason to end with an error.
    excused: BTreeSet<NodeId>,
    pub losses: Losses,
}

impl Faults {
    pub fn new(mut rng: Rng, losses: Losses) -> Self {
        let mut kinds = FAULTS.to_vec();
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(3..=FAULTS.len()));
        let (remedies, down_until, broken_disks, losing, excused) = Default::default();
        Self { rng, kinds, remedies, down_until, broken_disks, losing, excused, losses }
    }

    pub fn may_jump_clocks(&self) -> bool {
        self.kinds.contains(&Fault::JumpClock)
    }

    /// Injects faults for a while, and then mends all that is still broken.
    pub async fn rage(&mut self, cluster: &mut Cluster, workload: &Workload, client: &mut Client, span: Duration) {
        let host = cluster.host();
        let (end, mut next_fault) = (host.now() + span, host.now());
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
                next_fault = host.now() + self.span(&[10, 300, 1200]);
            }
            self.tend(cluster);
            host.sleep_until(next_fault.min(host.now() + self.span(&[40]))).await;
        }
        tracing::info!("the faults end");
        self.remedies.iter_mut().for_each(|(at, _)| *at = Instant::default());
        self.down_until.clear();
    }

    /// Up to one of so many milliseconds.
    fn span(&mut self, scales: &[u64]) -> Duration {
        let scale = one_of(&mut self.rng, scales);
        Duration::from_micros(self.rng.u64(..scale * 1000))
    }

    fn inject(&mut self, cluster: &mut Cluster, workload: &Workload, fault: Fault, node: NodeId) {
        let span = self.span(&[50, 600, 2000]);
        let until = cluster.host().now() + span;
        tracing::info!("fault: {fault:?} of node {node} for {span:.1?}");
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
                self.excused.insert(node);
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
                self.remedies.push((until, Remedy::MendDisk(node)));
                // Most reads are those of a start.
                if self.rng.bool() {
                    self.kill(cluster, node, Instant::default());
                }
            }
            Fault::Lose(loss) => self.lose(cluster, loss, node, until),
            Fault::Reassign => workload.spawn(workload::reassign),
            Fault::ElectPreferred => workload.spawn(workload::elect_preferred),
            _ => self.disturb_network(cluster, fault, node, until),
        }
    }

    fn break_disk(&mut self, node: NodeId, until: Instant) {
        self.broken_disks.insert(node);
        self.excused.insert(node);
        self.remedies.push((until, Remedy::MendDisk(node)));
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
        let (own, delay) = (machine_of(node), self.span(&[5, 50, 400]));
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

    fn lose(&mut self, cluster: &mut Cluster, loss: Loss, node: NodeId, until: Instant) {
        match loss {
            Loss::Power => self.cut_power(cluster, node, until),
            Loss::PowerEverywhere => {
                cluster.nodes().into_iter().for_each(|node| self.take_down(cluster, node, Self::cut_power));
            }
            Loss::Folder => {
                self.kill(cluster, node, until);
                cluster[node].wipe();
            }
            Loss::Byte => {
                self.kill(cluster, node, until);
                corruption::flip_any_byte(&mut self.rng, &cluster[node]);
            }
            Loss::ByteEverywhere => {
                let (partition, mut taken) = (one_of(&mut self.rng, &PARTITIONS[..3]), Vec::new());
                for node in cluster.brokers() {
                    self.take_down(cluster, node, Self::kill);
                    corruption::flip_another_batch(&mut self.rng, &cluster[node], partition, &mut taken);
                }
            }
            Loss::Reads => {
                corruption::fail_some_reads(&mut self.rng, &cluster[node]);
                self.losing.insert(node);
                self.break_disk(node, until);
            }
            Loss::Fsync => {
                cluster[node].machine.fail_next_sync();
                self.losing.insert(node);
                self.break_disk(node, until);
                self.perhaps_kill_others(cluster, node, until);
            }
            Loss::Mount => {
                self.take_down(cluster, node, Self::kill);
                cluster[node].machine.remount();
                self.perhaps_kill_others(cluster, node, until);
            }
        }
    }

    /// A replica that has lost writes is a candidate for leader only if the intact ones are down.
    fn perhaps_kill_others(&mut self, cluster: &mut Cluster, node: NodeId, until: Instant) {
        if self.rng.bool() {
            let others = cluster.brokers().into_iter().filter(|&other| other != node);
            others.for_each(|other| self.kill(cluster, other, until));
        }
    }

    fn take_down(&mut self, cluster: &mut Cluster, node: NodeId, how: fn(&mut Self, &mut Cluster, NodeId, Instant)) {
        let until = cluster.host().now() + self.span(&[50, 600]);
        how(self, cluster, node, until);
    }

    fn kill(&mut self, cluster: &mut Cluster, node: NodeId, until: Instant) {
        self.judge_end(cluster, node);
        if cluster[node].is_running() {
            cluster[node].kill();
        }
        self.down_until.insert(node, until);
    }

    fn cut_power(&mut self, cluster: &mut Cluster, node: NodeId, until: Instant) {
        self.judge_end(cluster, node);
        cluster[node].cut_power();
        self.down_until.insert(node, until);
    }

    fn judge_end(&self, cluster: &Cluster, node: NodeId) {
        let Some(failure) = cluster[node].failure() else { return };
        if failure.contains("input/output error") && cluster[node].machine.stats().read_errors > 0 {
            // A start fails if it must scan a bad block, until an operator has seen to the disk.
            cluster[node].machine.clear_read_errors();
        } else if !self.excused.contains(&node) {
            uphold(Check::NodesRun.fails(format_args!("node {node} ended: {failure}")));
        }
    }

    /// Applies the remedies that are due, and starts the nodes that should run, as their supervisors would.
    pub fn tend(&mut self, cluster: &mut Cluster) {
        let now = cluster.host().now();
        for (_, remedy) in self.remedies.extract_if(.., |(at, _)| *at <= now) {
            tracing::info!("remedy: {remedy:?}");
            match remedy {
                Remedy::Heal(from, to) => {
                    // After a long silence, TCP may have given up.
                    if self.rng.u8(..5) == 0 {
                        cluster.world.reset(&from, &to);
                    }
                    cluster.world.route(&from, &to).heal();
                }
                Remedy::Thaw(node) if cluster[node].is_running() => cluster[node].thaw(),
                Remedy::Thaw(_) => {}
                Remedy::MendDisk(node) => {
                    cluster[node].machine.mend_disk();
                    // A bad block stays bad until a repair has replaced its file, which takes another replica.
                    if cluster.brokers().len() == 1 {
                        cluster[node].machine.clear_read_errors();
                    }
                    self.losing.remove(&node);
                    self.broken_disks.remove(&node);
                }
            }
        }
        for node in cluster.nodes() {
            if !cluster[node].is_running() && self.down_until.get(&node).is_none_or(|&until| until <= now) {
                self.restart(cluster, node);
            }
        }
    }

    fn restart(&mut self, cluster: &mut Cluster, node: NodeId) {
        self.judge_end(cluster, node);
        let server = &mut cluster[node];
        if self.rng.u8(..5) == 0 {
            server.config.cores = Some(self.rng.u16(1..=2));
        }
        let after = server.failure().map(|failure| format!(", after: {failure}")).unwrap_or_default();
        tracing::info!("remedy: start node {node} with {:?} cores{after}", server.config.cores);
        server.boot();
        self.down_until.insert(node, server.host().now() + Duration::from_millis(100));
        if self.broken_disks.contains(&node) {
            self.excused.insert(node);
        } else {
            self.excused.remove(&node);
        }
    }
}
